"""The C library against Python on ONNX Runtime: speed, start-up and memory, or with --agreement the captions.

From the repository's root: python -m benchmarks.c_library BUNDLE PHOTOS BUILD
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice, pairwise
from pathlib import Path
from statistics import median
from timeit import timeit
from typing import Any

import captk
from benchmarks.inputs import TITLES, USUAL, as_given, inputs
from captk.photos.choosing import choose_photos
from captk_engines.images import load_pixels
from tests.engines.c.binding import Captioner

ROUNDS = 3
IN_A_ROW = 8


def commands(args: argparse.Namespace, photos: list[Path]) -> list[list[str | Path]]:
    """C's, then Python's."""
    precision = ["--precision", args.precision]
    python = [sys.executable, "-m", "captk", "caption", "--backend", "onnxruntime", "--model", args.bundle]
    return [[args.build / "captk-caption", *precision, args.bundle, *photos], [*python, *precision, *photos]]


def cost(command: list[str | Path]) -> tuple[float, float]:
    """A process's milliseconds and peak resident MiB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return 1000 * (time.perf_counter() - start), usage.ru_maxrss / 1024


def example_times(args: argparse.Namespace, files: list[Path]) -> list[float]:
    """Milliseconds from each line that captk-caption prints to the next."""
    with subprocess.Popen(commands(args, [files[-1], *files])[0], stdout=subprocess.PIPE) as process:
        moments = [time.perf_counter() for _ in process.stdout]
    if process.returncode:
        sys.exit("captk-caption failed")
    return [1000 * (end - start) for start, end in pairwise(moments)]


def call_times(caption: Callable[[Any], object], files: list[Path]) -> list[float]:
    return [1000 * timeit(partial(caption, photo), number=1) for photo in list(map(as_given, files))]


def photo_to_text(args: argparse.Namespace, kind: str, c: Captioner, python: captk.Captioner) -> list[float]:
    files, in_c, in_python = list(islice(cycle(inputs(args.photos, kind)), IN_A_ROW)), [], []
    for _ in range(ROUNDS):
        in_c += call_times(lambda array: c.caption([array]), files) if kind == "array" else example_times(args, files)
        in_python += call_times(python.caption, files)
    return [median(in_c), median(in_python)]


def speed(args: argparse.Namespace, photos: list[Path]) -> None:
    import numpy as np
    from PIL import Image

    # These come first, because a child's peak memory starts from its parent's. The first round fills the caches.
    starts = np.median([[cost(command) for command in commands(args, photos[:1])] for _ in range(1 + ROUNDS)][1:], 0)
    rows = {"Start, caption one file and exit (ms)": starts[:, 0], "Peak memory of that process (MiB)": starts[:, 1]}
    arrays = [np.asarray(Image.open(photo).convert("RGB")) for photo in photos[:8]]
    python = captk.Captioner.load(args.bundle, "onnxruntime", args.precision)
    with Captioner(args.build / "libcaptk.so", args.bundle, "onnxruntime", args.precision) as c:
        for batch in (1, len(arrays)):
            times: list[list[float]] = [[], []]
            for at in [*range(0, len(arrays), batch)] * ROUNDS:
                for spent, caption in zip(times, (c.caption, python.caption_many), strict=True):
                    start = time.perf_counter()
                    list(caption(arrays[at : at + batch]))
                    spent.append(1000 * (time.perf_counter() - start) / batch)
            rows[f"Decoded photo to caption, batch {batch} (ms a photo)"] = [median(spent) for spent in times]
        rows |= {f"{TITLES[kind]} to caption (ms)": photo_to_text(args, kind, c, python) for kind in args.kinds}
        print(f"C: {c.info.runtime.decode()}. Python: {python.runner.backend.runtime}. {args.precision}, beam 3.\n")
    print("| | C | Python |\n|---|---:|---:|")
    for name, (in_c, in_python) in rows.items():
        print(f"| {name} | {in_c:.1f} | {in_python:.1f} |")


def agreement(args: argparse.Namespace, photos: list[Path]) -> None:
    python = captk.Captioner.load(args.bundle, "onnxruntime", args.precision)
    if args.agreement == "files":
        found = subprocess.check_output(commands(args, photos)[0], encoding="utf-8").splitlines()
        expected = [python.caption(photo).text for photo in photos]
    else:
        with Captioner(args.build / "libcaptk.so", args.bundle, "onnxruntime", args.precision) as c:
            arrays = [load_pixels(photo, python.runner.bundle.manifest.sizes)[0] for photo in photos]
            found = [text for text, _ in c.caption(arrays)]
        expected = [str(caption) for caption in python.caption_many(arrays)]
    print(f"{sum(a == b for a, b in zip(found, expected, strict=True))} of {len(photos)} captions are the same")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("photos", type=Path, help="a folder; its first 200 photos at most are used")
    parser.add_argument("build", type=Path, help="the CMake build folder, with libcaptk.so and captk-caption")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--agreement", choices=["pixels", "files"], help="on pixels at the model's size, or on files")
    parser.add_argument("--kinds", nargs="+", choices=TITLES, default=USUAL, help="the inputs to time")
    args = parser.parse_args()
    photos = [one.photo for one in choose_photos(args.photos, limit=200)]
    (agreement if args.agreement else speed)(args, photos)


if __name__ == "__main__":
    main()
