"""What fine-tuning gains on new data and loses on ordinary scenes, and its time: see docs/training.md."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import captk
from captk.data import read_dataset
from captk.reporting.tables import aligned


def timed_training(work: Path, name: str, *options: str) -> tuple[Path, list[str]]:
    """The whole command, with no features in its cache: the checkpoint, then its seconds and megabytes."""
    command = [sys.executable, "-m", "captk", "train", str(work / "train.json"), "--out", str(work / name), *options]
    started = time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | {"CAPTK_CACHE": str(work / f"{name}-cache")})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("training failed")
    return work / name, [f"{time.perf_counter() - started:.0f}", f"{usage.ru_maxrss / 1024:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data set with train and test splits, such as Flickr8k")
    parser.add_argument("ordinary", type=Path, help="captions of ordinary scenes, such as COCO's val.json")
    parser.add_argument("--model", default="fast")
    parser.add_argument("--photos", type=int, default=300, help="to train on")
    options = parser.parse_args()
    dataset = read_dataset(options.data)
    chosen = [example for part in dataset.for_training(seed=0) for example in part if example.split == "train"]
    chosen = chosen[: options.photos]
    tests = [(options.data, "test"), (options.ordinary, None)]
    table = [["model", "CIDEr on the test photos", "on ordinary scenes", "seconds", "MB"]]
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        rows = [{"file_name": str(one.photo.resolve()), "caption": text} for one in chosen for text in one.captions]
        (work / "train.json").write_text(json.dumps(rows))
        models = {
            options.model: (options.model, ["", ""]),
            "fine-tuned": timed_training(work, "tuned", "--from", options.model),
            "from nothing": timed_training(work, "new"),
        }
        os.environ["CAPTK_CACHE"] = str(work / "cache")  # Their bundles go with them.
        for name, (model, costs) in models.items():
            scores = [captk.evaluate(data, split=split, model=model).scores.cider for data, split in tests]
            table.append([name, *(f"{100 * score:.1f}" for score in scores), *costs])
    print(f"{len(chosen)} training photos\n{aligned(table)}")


if __name__ == "__main__":
    main()
