"""Make the shipped models again: train each in a folder of WORK, calibrate and verify it, and put it into the package.

The same command finishes a run that was killed. README.md says where the data comes from.
"""

import argparse
import logging
import shutil
from collections import defaultdict
from functools import partial
from pathlib import Path

from msgspec.structs import replace

import captk
from captk.data import Dataset, Example
from captk.data.dataset import SPLIT_NAMES
from captk.store.checkpoint import ADAPTER, CALIBRATION, RECORD, WEIGHTS, Checkpoint
from captk.store.locate import SHIPPED
from captk_engines.storage import write_json

MODELS = ("fast", "arabic")  # arabic takes the adapter of fast.
ADAPTERS = {"fast": {"adapt_steps": 600, "adapt_batch": 8, "adapt_rate": 8e-4}}


def flickr8k(captions: Path, lists: Path, photos: Path) -> Dataset:
    """Read from lines of `PHOTO#N<tab>CAPTION`. Some copies have lines for other photos, which are left out."""
    said = defaultdict(list)
    for line in captions.read_text(encoding="utf-8-sig").splitlines():
        key, _, caption = line.partition("\t")
        said[key.partition("#")[0]].append(caption)
    examples = [
        Example(name, photos / name, tuple(said[name]), SPLIT_NAMES[split])
        for split in ("train", "dev", "test")
        for name in (lists / f"Flickr_8k.{split}Images.txt").read_text().split()
        if (photos / name).exists()
    ]
    return Dataset(tuple(examples), captions)


def ship(made: Checkpoint, name: str) -> None:
    """With the recipe as users get it, which takes the adapter from the shipped model and names no folder."""
    (folder := SHIPPED / name).mkdir(exist_ok=True)
    for file in (WEIGHTS, ADAPTER, CALIBRATION):
        shutil.copyfile(made.folder / file, folder / file)
    write_json(folder / RECORD, replace(made.record, recipe=captk.load_recipe(name)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("models", nargs="*", choices=MODELS, help="all by default")
    parser.add_argument("--coco", type=Path, required=True, help="COCO's captions, with `images` beside them")
    parser.add_argument("--val", type=Path, required=True, help="those of other photos, to verify INT8 on")
    parser.add_argument("--flickr", type=Path, required=True, help="Flickr8k's captions, beside its split lists")
    parser.add_argument("--flickr-photos", type=Path, required=True)
    parser.add_argument("--arabic", type=Path, required=True, help="Flickr8k-Rev's captions")
    parser.add_argument("--photos", type=Path, required=True, help="what photos.py gathered")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")

    flickr = partial(flickr8k, lists=options.flickr.parent, photos=options.flickr_photos)
    for name in options.models or MODELS:
        out = options.work / name
        if not (out / RECORD).exists():
            if name == "arabic":
                captk.train(flickr(options.arabic), out, captk.load_recipe(name, adapter=str(options.work / "fast")))
            else:
                recipe = captk.load_recipe(name, adapter="", adapt_photos=[str(options.photos)], **ADAPTERS[name])
                captk.train([options.coco, flickr(options.flickr)], out, recipe)
        if not (out / CALIBRATION).exists():
            print(captk.calibrate(options.coco, out, limit=128).as_table())
        photos = (
            [one.photo for one in flickr(options.arabic).for_evaluation("val")] if name == "arabic" else options.val
        )
        with captk.Captioner.load(out) as captioner:
            backend = captioner.backend
        print(captk.verify(photos, out, backend=backend, precision="int8").as_table())
        ship(Checkpoint.open(out), name)


if __name__ == "__main__":
    main()
