"""CPU time to read made-up data sets of growing size, and to compute an epoch's CIDEr rewards.

python benchmarks/data_and_metrics.py 12000 120000
"""

import json
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from captk.data import read_dataset
from captk.metrics import CiderD


@contextmanager
def timed(what: str) -> Iterator[None]:
    start = time.process_time()
    yield
    print(f"{what}: {time.process_time() - start:.2f} s")


def caption() -> list[int]:
    return [int(random.paretovariate(0.4)) % 9000 for _ in range(10)]


def measure(photos: int, folder: Path) -> None:
    for photo in range(photos):
        (folder / f"{photo}.jpg").touch()
    references = [[caption() for _ in range(5)] for _ in range(photos)]
    rows = [(photo, " ".join(map("w{}".format, words))) for photo in range(photos) for words in references[photo]]
    images = [{"id": photo, "file_name": f"{photo}.jpg"} for photo in range(photos)]
    files = {
        "coco.json": json.dumps({"images": images, "annotations": [{"image_id": p, "caption": c} for p, c in rows]}),
        "table.csv": "image,caption\n" + "".join(f"{photo}.jpg,{text}\n" for photo, text in rows),
    }
    for name, text in files.items():
        (folder / name).write_text(text)
        with timed(f"read {name}, {len(rows)} captions"):
            read_dataset(folder / name)
    trained_on = references[:8000]
    cider = CiderD(trained_on)
    samples = [(photo, caption()) for photo in range(len(trained_on)) for _ in range(5)]
    with timed(f"{len(samples)} CIDEr rewards"):
        for photo, words in samples:
            cider.score(photo, words)


if __name__ == "__main__":
    random.seed(0)
    for size in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            measure(int(size), Path(scratch))
