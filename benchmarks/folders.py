"""The speed and peak memory of `captk caption DIR --out` on each usual kind of photo, and as DIR grows.

    python -m benchmarks.folders PHOTOS [--model fast] [--counts 100 1000] [--kinds web jpeg heic array]

The folders hold links to the photos. The rate is that of the photos which the largest count adds to the smallest, so it
leaves start-up out. Arrays are no files, and go through `caption_many`. Needs Linux.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import captk
from benchmarks.inputs import TITLES, USUAL, as_given, inputs


def caption_folder(model: str, photos: list[Path], count: int) -> tuple[float, float]:
    """The whole process's seconds and peak megabytes."""
    with tempfile.TemporaryDirectory() as scratch:
        album, out = Path(scratch, "album"), Path(scratch, "out.jsonl")
        for number, photo in enumerate(islice(cycle(photos), count)):
            (album / str(number // 500)).mkdir(parents=True, exist_ok=True)
            (album / str(number // 500) / f"{number}{photo.suffix}").symlink_to(photo.resolve())
        start = time.perf_counter()
        run = subprocess.Popen([sys.executable, "-m", "captk", "caption", album, "--model", model, "--out", out])
        _, status, usage = os.wait4(run.pid, 0)
        seconds = time.perf_counter() - start
        if status or out.read_text().count("\n") != count:
            sys.exit("captk caption failed")
        return seconds, usage.ru_maxrss / 1024


def arrays_a_second(model: str, files: list[Path], count: int) -> float:
    arrays = list(islice(cycle(map(as_given, files)), count))
    with captk.Captioner.load(model) as captioner:
        list(captioner.caption_many(arrays[:16]))
        start = time.perf_counter()
        return len(list(captioner.caption_many(arrays))) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model", default="fast")
    parser.add_argument("--counts", type=int, nargs=2, default=[100, 1000])
    parser.add_argument("--kinds", nargs="+", choices=USUAL, default=USUAL)
    arguments = parser.parse_args()
    model, (few, many) = arguments.model, sorted(arguments.counts)
    caption_folder(model, inputs(arguments.photos, "web"), 16)  # The first run may export, probe and compile.
    for kind in sorted(arguments.kinds, key=USUAL.index):  # Arrays last, since a child's peak starts from its parent's.
        files = inputs(arguments.photos, kind)
        if kind == "array":
            print(f"{TITLES[kind]}: {arrays_a_second(model, files, many):.1f} a second")
            continue
        (short, least), (long, most) = (caption_folder(model, files, count) for count in (few, many))
        rate = (many - few) / (long - short)
        print(f"{TITLES[kind]}: {rate:.1f} a second; at peak {least:.0f} MB for {few} and {most:.0f} MB for {many}")


if __name__ == "__main__":
    main()
