"""The photos that a list of files and folders stands for."""

# Paths stay strings, spelt as they were given.
# ruff: noqa: PTH100, PTH112, PTH116

import os
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from captk.bulk.rows import Row
from captk_engines.images import PHOTO_SUFFIXES, check_file, printable
from captk_engines.progress import log

STDIN = "-"
_THUMBNAIL_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def has_photo_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in PHOTO_SUFFIXES


def is_photo(name: str) -> bool:
    """Whether a walk takes a file of this name. macOS leaves ._NAME beside each file on other systems' disks."""
    return has_photo_suffix(name) and not name.startswith("._")


def find_photos(paths: Iterable[str]) -> Iterator[str | Row]:
    """Each photo's path, in a fixed order. A folder that is empty, unreadable or mistyped gives a failed row."""
    for path in paths:
        if path == STDIN:
            yield path
        elif os.path.isdir(path):
            found = _walk(path)
            advice = "has no JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP or GIF files; name files with other endings"
            yield next(found, Row(path, error=f"{printable(path)} {advice} one by one"))
            yield from found
        elif not has_photo_suffix(path) and (error := check_file(path)):
            yield Row(path, error=str(error))
        else:
            yield path


class Identities:
    """Gives every spelling of a photo's path the same key. A link to a photo is a photo of its own."""

    def __init__(self) -> None:
        self._folder = lru_cache(1024)(_folder_identity)

    def __call__(self, path: str) -> Hashable:
        folder, name = os.path.split(path)
        return self._folder(folder), name


def _folder_identity(folder: str) -> Hashable:
    try:
        status = os.stat(folder or ".")
    except (OSError, ValueError):
        return os.path.abspath(folder)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(folder)


def _walk(root: str) -> Iterator[str | Row]:
    """Linked folders come last, so that a photo goes by its own path. None is entered twice, nor any above `root`."""
    seen = {_folder_identity(str(above)) for above in Path(root).resolve().parents}
    waiting = deque([root])
    while waiting:
        folder = waiting.popleft()
        if (identity := _folder_identity(folder)) in seen:
            continue
        seen.add(identity)
        photos, folders, links = [], [], []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
                        if is_photo(entry.name):
                            photos.append(entry.path)
                    elif entry.name.startswith(".") or entry.name in _THUMBNAIL_FOLDERS:
                        log.debug("passed over the hidden folder %s", printable(entry.path))
                    elif entry.is_symlink():
                        links.append(entry.path)
                    else:
                        folders.append(entry.path)
        except OSError as error:
            yield Row(folder, error=f"cannot list {printable(folder)}: {error.strerror}; check its permissions")
        yield from sorted(photos)
        waiting.extendleft(sorted(folders, reverse=True))
        waiting.extend(sorted(links))
