"""What every format comes down to: a photo's name, captions and a split, under whichever column names people use."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from captk.data.dataset import SPLIT_NAMES, Split
from captk_engines.errors import CaptkError
from captk_engines.images import PHOTO_SUFFIXES

Role: TypeAlias = Literal["photo", "id", "caption", "split", "error"]

# In lower case without spaces or punctuation. Where a file has several names of one role, the earliest here is used.
_NAMES: dict[Role, str] = {
    "photo": "filename imagepath imgpath path imagefile imagefilename imagename imgname image img photo photopath "
    "photofile photoname picture file filepath images",
    "id": "cocoid imageid imgid photoid id",
    "caption": "caption captions text sentence sentences raw comment description descriptions reference references "
    "imagecaption captiontext alttext",
    "split": "split set subset partition",
    "error": "error",
}
_COCO_NAME = re.compile(r"(?:coco_[a-z]+\d{4}_)?0*(\d+)")
_CAPTION_NUMBER = re.compile(r"#\d+$")  # Flickr's token files: photo.jpg#0


class NoCaptionsError(CaptkError):
    """A file holds something other than captions. A search through a folder passes over it."""


class Record(NamedTuple):
    """`photo` is a name as the file gives it. `id` is the number that COCO-style results know the photo by."""

    photo: str
    captions: tuple[str, ...]
    split: Split | None = None
    id: str = ""
    error: str = ""

    @property
    def name(self) -> str:
        return self.photo or self.id


@dataclass(frozen=True)
class Columns:
    """The positions of each role in a row. Captions may have several: caption_1, caption_2 and so on."""

    keys: Mapping[Role, tuple[int, ...]]

    @property
    def complete(self) -> bool:
        return ("photo" in self.keys or "id" in self.keys) and ("caption" in self.keys or "error" in self.keys)


@lru_cache(256)
def columns_named(header: tuple[str, ...]) -> Columns:
    plain = [re.sub(r"[\W_]", "", name).lower() for name in header]
    keys = {}
    for role, names in _NAMES.items():
        for name in names.split():
            pattern = name + (r"\d*" if role == "caption" else "")
            if found := tuple(index for index, text in enumerate(plain) if re.fullmatch(pattern, text)):
                keys[role] = found
                break
    return Columns(keys)


def read_text(path: Path) -> str:
    raw = path.read_bytes()
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise CaptkError(
            f"{path}, line {line}: the text is not Unicode, so its letters cannot be known; save it as UTF-8"
        ) from error


def record_of(values: list[Any], columns: Columns, where: str) -> Record:
    """One row, or one JSON object's values, as a record. `where` names it in messages."""

    def text(role: Role) -> str:
        value = values[columns.keys[role][0]] if role in columns.keys else None
        if isinstance(value, dict):  # Hugging Face writes an image column as {"bytes": ..., "path": ...}.
            value = value.get("path")
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return "" if value is None else str(value).strip()

    photo, number, split = text("photo"), text("id"), text("split")
    if "#" in photo:
        photo = _CAPTION_NUMBER.sub("", photo)
    if not photo and not number:
        raise CaptkError(f"{where} names no photo; give every row its photo's file name")
    known_split = SPLIT_NAMES.get(unicodedata.normalize("NFKC", split).lower().rstrip("."))
    if split and not known_split:
        raise CaptkError(f"{where}: the split {split!r} is unknown; use train, val or test")
    captions = tuple(_captions((values[index] for index in columns.keys.get("caption", ())), where))
    return Record(photo, captions, known_split, number, text("error"))


def _captions(values: Iterable[Any], where: str) -> Iterable[str]:
    for value in values:
        if isinstance(value, str):
            if value.strip():
                yield value.strip()
        elif isinstance(value, list):
            yield from _captions(value, where)
        elif isinstance(value, dict) and (keys := columns_named(tuple(value)).keys.get("caption")):
            inner = list(value.values())
            yield from _captions((inner[index] for index in keys), where)
        elif value is not None:
            raise CaptkError(f"{where}: the caption {str(value)[:40]} is not text; give a string or a list of strings")


def split_named_in(name: str) -> Split | None:
    """The split that a file or folder is named for, as in captions_val2017.json or Flickr_8k.devImages.txt."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    splits = {SPLIT_NAMES.get(word.lower().removesuffix("images").removesuffix("set")) for word in words} - {None}
    return splits.pop() if len(splits) == 1 else None


def name_parts(name: str) -> tuple[str, ...]:
    """A photo's name as folders and a file name, whichever system wrote it."""
    return tuple(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))


def bare_name(file_name: str) -> str:
    """What stays of a file name when it is typed again: not its letter case, its extension or a number's zeros."""
    name = unicodedata.normalize("NFKC", file_name).lower()
    stem, dot, suffix = name.rpartition(".")
    name = stem if dot + suffix in PHOTO_SUFFIXES else name
    number = _COCO_NAME.fullmatch(name)
    return number[1] if number else name
