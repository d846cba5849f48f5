"""Make the shipped models again: train each in a folder of WORK, calibrate and verify it, and put it into the package.

The same command finishes a run that was killed. README.md says where the data comes from.
"""

import argparse
import csv
import logging
import shutil
from collections import defaultdict
from functools import partial
from pathlib import Path

from msgspec.structs import replace

import captk
from captk.data import Dataset, Example, read_dataset
from captk.data.dataset import SPLIT_NAMES
from captk.store.checkpoint import ADAPTER, CALIBRATION, RECORD, WEIGHTS, Checkpoint
from captk.store.locate import SHIPPED
from captk.store.names import SHIPPED_LIST, parse_names
from captk_engines.storage import write_json

MODELS = ("fast", "arabic")  # arabic takes the adapter of fast.
NAMED = "named.csv"
ADAPTERS = {
    "fast": {"adapt_steps": 600, "adapt_batch": 8, "adapt_rate": 8e-4},
}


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


def write_named_photos(photos: Path, table: Path) -> None:
    """The photos whose first file name was that of a thing, such as `raccoon.jpg`."""
    names = parse_names(SHIPPED_LIST.read_text(encoding="utf-8"))
    things = {name.word for name in names if name.group not in ("person", "picture")}
    labels = (line.split("\t") for line in (photos / "labels.tsv").read_text(encoding="utf-8").splitlines())
    rows = ((photos.resolve() / file, Path(source).stem.replace("_", " ").lower()) for file, source in labels)
    with table.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("image", "caption"), *(row for row in rows if row[1] in things)])


def make(name: str, options: argparse.Namespace) -> None:
    out, flickr = options.work / name, partial(flickr8k, lists=options.flickr.parent, photos=options.flickr_photos)
    if name in ADAPTERS:
        data, settings = [options.coco, flickr(options.flickr)], ADAPTERS[name]
        settings = settings | {"adapter": "", "adapt_photos": [str(options.photos)]}
        to_calibrate, to_verify = options.coco, options.val
    else:  # COCO's photos, without their English captions.
        data, settings = [flickr(options.arabic)], {"adapter": str(options.work / "fast")}
        to_calibrate, to_verify = (
            [one.photo for one in read_dataset(path).examples] for path in (options.coco, options.val)
        )
    if not (out / RECORD).exists():
        captk.train(data, out, captk.load_recipe(name, named_photos=str(options.work / NAMED), **settings))
    if not (out / CALIBRATION).exists():
        print(captk.calibrate(to_calibrate, out, limit=128).as_table())
    with captk.Captioner.load(out) as captioner:
        backend = captioner.backend
    print(captk.verify(to_verify, out, backend=backend, precision="int8").as_table())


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

    options.work.mkdir(parents=True, exist_ok=True)
    write_named_photos(options.photos, options.work / NAMED)
    for name in options.models or MODELS:
        make(name, options)
        ship(Checkpoint.open(options.work / name), name)


if __name__ == "__main__":
    main()
