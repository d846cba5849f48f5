"""A caption file beside each photo, as training tools expect."""

# Paths stay strings, spelt as they were given.
# ruff: noqa: PTH118

import os
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from captk.bulk.rows import Row
from captk.photos.finding import has_photo_suffix, is_photo
from captk_engines.errors import UsageError
from captk_engines.images import printable
from captk_engines.progress import log
from captk_engines.storage import write_whole


class Sidecars:
    def __init__(self, extension: str, overwrite: bool = False) -> None:
        self._extension = extension if extension.startswith(".") else f".{extension}"
        self._overwrite = overwrite
        self._shared_in = lru_cache(64)(self._find_shared)
        if not re.fullmatch(r"(\.[\w-]+)+", self._extension) or has_photo_suffix(self._extension):
            raise UsageError(f"--sidecar takes an extension that no photo has, such as .txt, not {extension!r}")

    def path(self, photo: str) -> str:
        """a.txt for a.jpg, or a.jpg.txt where another photo in its folder could claim a.txt."""
        folder, name = os.path.split(photo)
        stem = name.rpartition(".")[0]
        alone = stem and is_photo(name) and _folded(stem) not in self._shared_in(folder)
        return os.path.join(folder, (stem if alone else name) + self._extension)

    def wanted(self, photo: str) -> bool:
        return self._overwrite or not os.path.lexists(self.path(photo))

    def write(self, row: Row) -> Row:
        """The row as it was, or a failed one if its sidecar cannot be written."""
        if row.caption and self.wanted(row.path):
            path = self.path(row.path)
            try:
                write_whole(Path(path), f"{row.caption}\n".encode())
            except OSError as error:
                cause = f"{error.strerror}; mend that, or use --out in place of --sidecar"
                return Row(row.path, error=f"cannot write {printable(path)}: {cause}")
        return row

    def _find_shared(self, folder: str) -> frozenset[str]:
        """Judged by all of the folder's photos, so that the answer is the same whichever of them a run names."""
        claims: Counter[str] = Counter()
        with suppress(OSError), os.scandir(folder or ".") as entries:
            for entry in entries:
                if is_photo(entry.name):
                    claims.update([_folded(entry.name.rpartition(".")[0]), _folded(entry.name)])
        shared = frozenset(stem for stem, count in claims.items() if count > 1)
        if shared:
            stem = printable(min(shared))
            log.warning(
                f"photos in {printable(folder or '.')} share a name ({stem}, of {len(shared)} such names), so their "
                f"sidecars keep the photo's extension, as in {stem}.jpg{self._extension}"
            )
        return shared


def _folded(name: str) -> str:
    """Many disks tell neither letter case nor the two spellings of an accent apart."""
    return unicodedata.normalize("NFC", name).casefold()
