"""How well `captk teach` names other photos of a thing, what else it changes, and how long it takes: docs/names.md."""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import captk
from captk.data import read_dataset
from captk.reporting.tables import aligned, figure


def made_up(number: int) -> str:
    return ("Zorblax {}", "a Quillon Mk {}", "the Fenwick-{}", "Bo{}")[number % 4].format(101 + number)


def photos_of(path: Path) -> list[Path]:
    return (
        [example.photo for example in read_dataset(path, None).examples] if path.is_file() else sorted(path.iterdir())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("classes", type=Path, help="a subfolder of photos for each thing")
    parser.add_argument("others", type=Path, nargs="*", help="data sets or folders with photos of other things")
    parser.add_argument("--model", default="default")
    parser.add_argument("--examples", type=int, default=10, help="photos to teach each name with")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work, rest = Path(folder), {}
        for number, thing in enumerate(sorted(options.classes.iterdir())):
            photos = photos_of(thing)
            random.Random(options.seed).shuffle(photos)
            (own := work / "examples" / made_up(number)).mkdir(parents=True)
            for photo in photos[: options.examples]:
                shutil.copy(photo, own)
            rest[own.name] = photos[options.examples :]
        fresh = os.environ | {"CAPTK_CACHE": str(work / "cache")}  # No features, bundle or compiled model yet.
        start, model = time.perf_counter(), work / "taught"
        for command in (
            ["teach", work / "examples", "--model", options.model, "--out", model],
            ["caption", rest[made_up(0)][0], "--model", model],
        ):
            subprocess.run([sys.executable, "-m", "captk", *map(str, command)], env=fresh, check=True)
        print(f"from the command to the first caption: {time.perf_counter() - start:.1f} s")
        # INT8's wording turns on the last bit, so both models are exported by the same code, and run the same way.
        os.environ.update(fresh)
        with (
            captk.Captioner.load(options.model) as before,
            captk.Captioner.load(model, before.backend, before.precision) as after,
        ):
            print(after.describe().splitlines()[0])
            report_named(after, rest)
            for path in options.others:
                report_changes(before, after, path)


def report_named(captioner: captk.Captioner, rest: dict[str, list[Path]]) -> None:
    said = [(name, captioner.caption(photo)) for name, photos in rest.items() for photo in photos]
    right = np.array([name in caption.text for name, caption in said])
    counts = Counter(name for (name, _), named in zip(said, right, strict=True) if named)
    print(f"named: {right.mean():.1%} of {len(right)} other photos; {', '.join(str(counts[name]) for name in rest)}")
    taught = np.array([any(name in caption.text for name in rest) for _, caption in said])
    confidences = np.array([caption.confidence for _, caption in said])
    table = [["confidence", "photos with a taught name", "right"]]
    for low, high in ((0, 0.6), (0.6, 0.9), (0.9, 1.01)):
        own = right[taught & (confidences >= low) & (confidences < high)]
        table.append(
            [f"{low} to {min(high, 1)}", str(len(own)), figure(100 * own.mean() if len(own) else None, 0, "%")]
        )
    print(aligned(table))


def report_changes(before: captk.Captioner, after: captk.Captioner, path: Path) -> None:
    photos = photos_of(path)
    pairs = zip(photos, before.caption_many(photos), after.caption_many(photos), strict=True)
    changed = [f"  {photo.name}: {old} -> {new}" for photo, old, new in pairs if str(old) != str(new)]
    print(f"{path}: {1 - len(changed) / len(photos):.1%} of {len(photos)} captions unchanged", *changed, sep="\n")


if __name__ == "__main__":
    main()
