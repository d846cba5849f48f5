"""Lists of photo names that lie beside a captions file and divide it, as Flickr_8k.trainImages.txt and val.txt do."""

from pathlib import Path

from captk.data.dataset import SPLIT_ORDER, Split
from captk.data.records import Record, bare_name, name_parts, read_text, split_named_in
from captk.data.tables import is_photo_name


def with_listed_splits(records: list[Record], captions_file: Path) -> list[Record]:
    if any(record.split for record in records):
        return records
    lists = [
        (split, path)
        for path in sorted(captions_file.parent.glob("*.[tT][xX][tT]"))
        if (split := split_named_in(path.name)) and path != captions_file and path.is_file() and _lists_photos(path)
    ]
    listed: dict[str, Split] = {}
    for split, path in sorted(lists, key=lambda pair: SPLIT_ORDER.index(pair[0])):
        listed.update(dict.fromkeys(map(_key, read_text(path).splitlines()), split))
    if not listed:
        return records
    divided = [record._replace(split=listed.get(_key(record.name))) for record in records]
    # A file that has one list's photos alone, or none, is not the one that the lists divide.
    return divided if len({record.split for record in divided}) > 1 else records


def _lists_photos(path: Path) -> bool:
    with path.open("rb") as file:
        lines = file.read(4096).replace(b"\0", b"").decode("ascii", "ignore").splitlines()
    return any(line.strip().isdigit() or is_photo_name(line) for line in lines)


def _key(name: str) -> str:
    return bare_name("".join(name_parts(name.strip())[-1:]))
