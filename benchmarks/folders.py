"""The time to load a 48-megapixel JPEG, and the speed and peak memory of `captk caption DIR --out` as DIR grows.

    python benchmarks/folders.py --model MODEL [--photos 1000 10000]

The folders hold links to the sample photos. With a real model, 11,000 photos take 11,000 times one caption; a tiny
model shows what captk itself adds, in under a minute. Needs Linux.
"""

import argparse
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from PIL import Image

from captk.store.locate import SAMPLES
from captk_engines.images import load_pixels


def time_large_jpeg() -> None:
    photo = np.asarray(Image.open(SAMPLES[0]).resize((8000, 6000)))
    grain = np.random.default_rng(0).integers(0, 16, (6000, 8000, 1), np.uint8)  # For a camera's file size.
    file = io.BytesIO()
    Image.fromarray(np.minimum(photo, 240) + grain).save(file, "JPEG", quality=90)
    content = file.getvalue()
    for name, source in [("reduced", lambda: content), ("in full", lambda: Image.open(io.BytesIO(content)))]:
        times = timeit.repeat(lambda source=source: load_pixels(source(), [224]), number=1, repeat=5)
        print(f"48-megapixel JPEG of {len(content) / 1e6:.1f} MB, {name}: {1000 * statistics.median(times):.0f} ms")


def caption_folder(model: str, count: int, side: int) -> tuple[float, float]:
    """The whole process's seconds and peak megabytes."""
    with tempfile.TemporaryDirectory() as scratch:
        photo, album, out = Path(scratch, "photo.jpg"), Path(scratch, "album"), Path(scratch, "out.jsonl")
        Image.open(SAMPLES[0]).resize((side, side * 3 // 4)).save(photo)
        for number in range(count):
            (album / str(number // 500)).mkdir(parents=True, exist_ok=True)
            (album / str(number // 500) / f"{number}.jpg").symlink_to(photo)
        start = time.perf_counter()
        run = subprocess.Popen([sys.executable, "-m", "captk", "caption", album, "--model", model, "--out", out])
        _, status, usage = os.wait4(run.pid, 0)
        seconds = time.perf_counter() - start
        if status or out.read_text().count("\n") != count:
            sys.exit("captk caption failed")
        return seconds, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--photos", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--side", type=int, default=320, help="each photo's width")
    arguments = parser.parse_args()
    caption_folder(arguments.model, 8, arguments.side)  # The first run may export, probe and compile.
    for count in arguments.photos:
        seconds, megabytes = caption_folder(arguments.model, count, arguments.side)
        print(f"{count} photos: {count / seconds:.1f} a second, {megabytes:.0f} MB at peak")
    time_large_jpeg()  # Last, since a child's peak starts from its parent's.


if __name__ == "__main__":
    main()
