"""A file or folder of captions as a `Dataset`."""

from pathlib import Path

from captk.data.dataset import Dataset, Example
from captk.data.json_files import json_records
from captk.data.records import read_text


def read_dataset(path: Path, images: Path | None = None) -> Dataset:
    found: dict[tuple[str, str], list[str]] = {}
    for record in json_records(read_text(path), path):
        found.setdefault((record.id, record.photo), []).extend(record.captions)
    root = images or path.parent / "images"
    return Dataset(tuple(Example(id, root / name, tuple(texts)) for (id, name), texts in found.items()), path)
