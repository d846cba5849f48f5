"""A file or folder of captions as a `Dataset`."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from captk.data.caption_files import file_records, folder_records
from captk.data.dataset import SPLIT_ORDER, Dataset, Example, Split
from captk.data.photo_folders import PhotoFolders
from captk.data.records import Record, split_named_in
from captk.data.split_lists import with_listed_splits
from captk_engines.errors import CaptkError
from captk_engines.progress import log

_MOST_NAMED = 10


def read_dataset(path: Path, images: Path | None = None) -> Dataset:
    """Read a captions file, or the data set in a folder. `images` is the photos' folder, if it is not close by."""
    path, images = Path(path), Path(images) if images else None
    if not path.exists():
        raise CaptkError(f"{path} does not exist; name a captions file or a data set's folder")
    if images and not images.is_dir():
        raise CaptkError(f"{images} is not a folder; --images names the folder that holds the photos")
    by_photo: defaultdict[Path, list[Record]] = defaultdict(list)
    for source, records in (folder_records(path) if path.is_dir() else {path: file_records(path)}).items():
        beside_photos = source.is_dir()
        folders = PhotoFolders(source if beside_photos else source.parent, images, {row.name for row in records})
        by_split: defaultdict[Split | None, list[Record]] = defaultdict(list)
        for record in records if beside_photos else with_listed_splits(records, source):
            by_split[record.split].append(record)
        for split, rows in sorted(by_split.items(), key=lambda group: -len(group[1])):
            photos = folders.locate({row.name for row in rows}, split or split_named_in(source.name))
            for row in rows:
                by_photo[photos[row.name]].append(row)
    examples = _examples(by_photo)
    if not examples:
        raise CaptkError(f"{path} holds no captions; name a file that pairs photos with captions")
    return Dataset(examples, path)


def some_of(names: Sequence[str]) -> str:
    """The first few names, for a note."""
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _examples(by_photo: dict[Path, list[Record]]) -> tuple[Example, ...]:
    # An id column may number the rows and not the photos.
    ids = [{row.id for row in rows} for rows in by_photo.values()]
    use_ids = all(len(own) == 1 for own in ids) and len(set().union(*ids) - {""}) == len(ids)
    examples, uncaptioned, in_two_splits = [], [], []
    for photo, rows in by_photo.items():
        name = rows[0].name
        captions = tuple(caption for row in rows for caption in row.captions)
        splits = {row.split for row in rows if row.split}
        if len(splits) > 1:
            in_two_splits.append(name)
        if captions:
            split = max(splits, key=SPLIT_ORDER.index, default=None)
            examples.append(Example(rows[0].id if use_ids else name, photo, captions, split))
        else:
            uncaptioned.append(name)
    if uncaptioned:
        log.warning("Photos left out for having no caption (%d): %s", len(uncaptioned), some_of(uncaptioned))
    if in_two_splits:
        log.warning("Photos in two splits, kept out of training (%d): %s", len(in_two_splits), some_of(in_two_splits))
    return tuple(examples)
