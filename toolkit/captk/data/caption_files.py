"""Reading one file of captions, and choosing the files that make up a folder's data set."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from captk.data.dataset import Split
from captk.data.json_files import json_records
from captk.data.records import NoCaptionsError, Record, bare_name, name_parts, read_text, split_named_in
from captk.data.tables import table_records
from captk_engines.errors import CaptkError
from captk_engines.images import PHOTO_SUFFIXES
from captk_engines.progress import log

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".token")
_NOT_TEXT = (".zip", ".gz", ".tar", ".parquet", ".arrow", ".xlsx", ".xls", ".ods", *PHOTO_SUFFIXES)
# What comes with COCO and Flickr8k besides captions. Some of it is huge, and some of it looks like captions.
_COMPANIONS = re.compile(
    r"^(instances|person_keypoints|stuff|panoptic|image_info)_|\.lemma\.|^(crowdflower|expert)annotations|^(readme|licen[sc]e)",
    re.IGNORECASE,
)
_DEEPEST_CAPTION_FILE = 3


def file_records(path: Path) -> list[Record]:
    """The format is told from the content, since captions.txt may be a CSV and results.json may be JSON Lines."""
    if path.suffix.lower() in _NOT_TEXT:
        raise CaptkError(f"{path} is not a text file of captions; unpack it, or save it as CSV or JSON Lines")
    text = read_text(path)
    is_json = re.match(r'\s*(\{\s*["}]|\[\s*[{\]])', text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    records = json_records(text, path) if is_json else table_records(text, path)
    all_failed = records and all(record.error for record in records)
    if not all_failed and not any(record.captions for record in records):
        raise NoCaptionsError(f"{path} holds no captions; name a file that pairs photos with captions")
    return records


def folder_records(folder: Path) -> dict[Path, list[Record]]:
    """The records of each caption file that belongs to the folder's data set, with the splits that names imply."""
    files = list(_files_under(folder))
    if beside := _beside_photos(files, folder):
        return {folder: beside}
    found, passed_over = {}, []
    for path in files:
        shallow = len(path.relative_to(folder).parts) <= _DEEPEST_CAPTION_FILE
        if path.suffix.lower() in _SUFFIXES and shallow and not _COMPANIONS.search(path.name):
            try:
                found[path] = file_records(path)
            except NoCaptionsError as error:
                passed_over.append(error)
                if path.suffix.lower() != ".txt" and _split_of(path, folder):
                    log.warning("Passed over: %s", error)
    if not found:
        why = f" ({passed_over[0]})" if passed_over else ""
        raise CaptkError(f"{folder} has no captions file, and no .txt files beside photos{why}")
    chosen = _without_copies(found, folder)
    log.info("Reading %s", ", ".join(str(path.relative_to(folder)) for path in chosen))
    splits = {path: _split_of(path, folder) for path in chosen}
    return {path: [row if row.split else row._replace(split=splits[path]) for row in found[path]] for path in chosen}


def _files_under(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _split_of(path: Path, folder: Path, by_file_name: bool = True) -> Split | None:
    parts = path.relative_to(folder).parts[: None if by_file_name else -1]
    return next(filter(None, map(split_named_in, reversed(parts))), None)


def _beside_photos(files: list[Path], folder: Path) -> list[Record]:
    """Photos with a caption on each line of photo.txt or photo.jpg.txt."""
    texts = {str(path).lower(): path for path in files if path.suffix.lower() == ".txt"}
    photos = [path for path in files if path.suffix.lower() in PHOTO_SUFFIXES]
    pairs = {
        photo: texts.get(f"{photo}.txt".lower()) or texts.get(str(photo.with_suffix(".txt")).lower())
        for photo in photos
    }
    if not any(pairs.values()):
        return []
    records = []
    for photo, text in pairs.items():
        captions = tuple(filter(None, map(str.strip, read_text(text).splitlines()))) if text else ()
        records.append(Record(photo.relative_to(folder).as_posix(), captions, _split_of(photo, folder, False)))
    return records


def _without_copies(found: dict[Path, list[Record]], folder: Path) -> list[Path]:
    """One file for each split. A file that only repeats another in a different layout is dropped."""
    groups: defaultdict[Split | None, list[Path]] = defaultdict(list)
    for path in found:
        groups[_split_of(path, folder)].append(path)

    def content(*paths: Path) -> set[tuple[str, str]]:
        rows = (row for path in paths for row in found[path])
        return {(bare_name("".join(name_parts(r.photo)[-1:]) or r.id), text) for r in rows for text in r.captions}

    def ambiguity(paths: list[Path]) -> CaptkError:
        names = ", ".join(str(path.relative_to(folder)) for path in paths[:6])
        return CaptkError(f"{folder} has several caption files that differ ({names}); name the one to read")

    for split, paths in groups.items():
        # Hugging Face keeps a metadata file in each folder of photos, and all of them count.
        if len(paths) > 1 and len({path.parent for path in paths if path.stem == "metadata"}) != len(paths):
            contents = {path: content(path) for path in paths}
            fullest = max(paths, key=lambda path: (len(contents[path]), any(row.split for row in found[path])))
            if not all(contents[path] <= contents[fullest] for path in paths):
                raise ambiguity(paths)
            groups[split] = [fullest]
    whole = groups.pop(None, [])
    divided = [path for paths in groups.values() for path in paths]
    if whole and divided and not content(*whole) <= content(*divided):
        if "train" in groups:
            raise ambiguity(whole + divided)
        return whole + divided
    return divided or whole
