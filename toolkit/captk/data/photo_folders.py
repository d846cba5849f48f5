"""Finding the photos that a captions file names, without opening them."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from captk.data.dataset import Split
from captk.data.records import bare_name, name_parts, split_named_in
from captk_engines.errors import CaptkError
from captk_engines.images import PHOTO_SUFFIXES

# Only a folder named like this has its photos next door. Any other's neighbours may be other data sets.
_CAPTIONS_FOLDER = re.compile(r"annot|caption|label|te?xt|token|meta|split", re.IGNORECASE)
_PHOTOS_FOLDER = re.compile(r"image|img|photo|pic|flick|(train|val|test)", re.IGNORECASE)
_SAMPLE = 64


class _Listing:
    """One folder's entries, read once, so that a photo costs no system call."""

    def __init__(self, folder: Path) -> None:
        try:
            entries = list(os.scandir(folder))
        except (OSError, ValueError):
            entries = []
        self.files = {entry.name for entry in entries if not entry.is_dir()}
        self.folders = sorted(entry.name for entry in entries if entry.is_dir() and entry.name[0] not in "._")

    def find(self, name: str) -> str | None:
        """The file of that name, or else the only photo that has it in another letter case or without an extension."""
        if name in self.files:
            return name
        suffix = Path(name).suffix.lower()
        alike = self._by_bare_name.get(bare_name(name), [])
        if suffix in PHOTO_SUFFIXES:
            alike = [other for other in alike if other.lower().endswith(suffix) and _same_digits(name, other)]
        return alike[0] if len(alike) == 1 else None

    @cached_property
    def _by_bare_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for name in self.files:
            if name[name.rfind(".") :].lower() in PHOTO_SUFFIXES:
                index.setdefault(bare_name(name), []).append(name)
        return index


def _same_digits(a: str, b: str) -> bool:
    # 01.jpg is not 1.jpg, but COCO_val2014_000000000042.jpg is 2017's 000000000042.jpg.
    return re.findall(r"\d+", a)[-1:] == re.findall(r"\d+", b)[-1:]


class _Place(NamedTuple):
    """A way to turn names into paths: under `root`, the last `kept` parts of each name, or all of it for 0."""

    root: Path
    kept: int


class PhotoFolders:
    """The folders where the photos of captions in `home` may be: `images` if given, and folders up to two below."""

    def __init__(self, home: Path, images: Path | None) -> None:
        self._listings: dict[tuple[Path, tuple[str, ...]], tuple[Path, _Listing]] = {}
        self._home = images or home
        self._roots = self._and_below(self._home, 2)
        here = Path(os.path.abspath(home))  # noqa: PTH100 (a link's neighbours are not its target's)
        if not images and _CAPTIONS_FOLDER.search(here.name):
            self._roots.append(here.parent)
            for name in self._listing(here.parent)[1].folders:
                if _PHOTOS_FOLDER.search(name) and name != here.name:
                    self._roots += self._and_below(here.parent / name, 1)
        self._images_given = images is not None

    def locate(self, names: Sequence[str], split: Split | None) -> dict[str, Path]:
        """Each name's path, or where it would be. Names are placed together: 1.jpg may be in several folders."""
        parts = {name: name_parts(name) or (name,) for name in sorted(names)}
        places = [_Place(root, kept) for kept in _usable_lengths(list(parts.values())) for root in self._roots]
        sample = list(parts)[:: max(1, len(parts) // _SAMPLE)]
        hits = {place: {name for name in sample if self._find(place, name, parts[name])} for place in places}

        def merit(place: _Place) -> tuple[bool, int, bool, int, int]:
            named = [split_named_in(part) for part in place.root.parts[-2:]] if place.root != self._home else []
            fits = split is not None and split in named
            return fits, len(hits[place]), not place.kept, place.kept, -len(place.root.parts)

        ranked = sorted((place for place in places if hits[place]), key=merit, reverse=True) or places[:1]
        best = ranked[0]
        # Photos may be spread over folders, but one that shares a name with another holds different photos.
        usable, taken = [best], set(hits[best])
        for place in ranked[1:]:
            if not hits[place] & taken:
                usable.append(place)
                taken |= hits[place]
            elif merit(place) == merit(best) and place.root.resolve() != best.root.resolve():
                raise CaptkError(f"the photos could be those in {best.root} or {place.root}; choose with --images")
        usable += [place for place in places if not hits[place] and place.kept == best.kept and len(usable) > 1]
        return {
            name: next(filter(None, (self._find(place, name, parts[name]) for place in usable)), None)
            or self._expected(best, name, parts[name])
            for name in parts
        }

    def _find(self, place: _Place, name: str, parts: tuple[str, ...]) -> Path | None:
        root, parts = self._anchored(place, name, parts)
        folder, listing = self._listing(root, parts[:-1])
        found = listing.find(parts[-1])
        return folder / found if found else None

    def _expected(self, place: _Place, name: str, parts: tuple[str, ...]) -> Path:
        root, parts = self._anchored(place, name, parts)
        return root.joinpath(*parts)

    def _anchored(self, place: _Place, name: str, parts: tuple[str, ...]) -> tuple[Path, tuple[str, ...]]:
        if not place.kept and os.path.isabs(name) and not self._images_given:  # noqa: PTH117 (runs for every photo)
            whole = Path(name)
            return Path(whole.anchor), whole.parts[1:] or parts
        return place.root, parts[-place.kept :]

    def _listing(self, root: Path, below: tuple[str, ...] = ()) -> tuple[Path, _Listing]:
        if (root, below) not in self._listings:
            folder = (
                Path(os.path.normpath(root.joinpath(*below))) if ".." not in below else root.joinpath(*below).resolve()
            )
            self._listings[root, below] = folder, _Listing(folder)
        return self._listings[root, below]

    def _and_below(self, folder: Path, depth: int) -> list[Path]:
        names = self._listing(folder)[1].folders if depth else []
        return [folder, *(below for name in names for below in self._and_below(folder / name, depth - 1))]


def _usable_lengths(names: list[tuple[str, ...]]) -> list[int]:
    """Leading folders may be another machine's. They can go as long as the names stay distinct."""
    distinct = len(set(names))
    shorter = range(1, min(4, max(map(len, names))))
    return [0, *(kept for kept in shorter if len({parts[-kept:] for parts in names}) == distinct)]
