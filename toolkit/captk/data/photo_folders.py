"""Finding the photos that a captions file names, without opening them."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from captk.data.dataset import Split
from captk.data.records import bare_name, name_parts, split_named_in
from captk_engines.errors import CaptkError
from captk_engines.images import PHOTO_SUFFIXES
from captk_engines.progress import log

# Only a folder named like this has its photos next door. Any other's neighbours may be other data sets.
_CAPTIONS_FOLDER = re.compile(
    r"((flickr|coco)\w*[-_ ])?(annotation|caption|label|te?xt|token|metadata|split)s?(_datasets|_trainval\d+)?",
    re.IGNORECASE,
)
_PHOTOS_FOLDER = re.compile(
    r"flicke?r.*|.*(image|img|photo|picture)s?|(train|val|valid|validation|test)\d*", re.IGNORECASE
)
_SAMPLE = 64


class _Listing:
    """One folder's entries, read once, so that a photo costs no system call."""

    def __init__(self, folder: Path) -> None:
        try:
            entries = list(os.scandir(folder))
        except (OSError, ValueError):
            entries = []
        self.files = {entry.name for entry in entries if not entry.is_dir()}
        self.photos = {name for name in self.files if name[name.rfind(".") :].lower() in PHOTO_SUFFIXES}
        self.folders = sorted(entry.name for entry in entries if entry.is_dir() and entry.name[0] not in "._")

    def find(self, name: str) -> str | None:
        """The file of that name, or else the only photo that has it in another letter case or without an extension."""
        if name in self.files:
            return name
        if not self.photos:
            return None
        suffix = Path(name).suffix.lower()
        alike = self._by_bare_name.get(bare_name(name), [])
        if suffix in PHOTO_SUFFIXES:
            alike = [other for other in alike if other.lower().endswith(suffix) and _same_digits(name, other)]
        return alike[0] if len(alike) == 1 else None

    @cached_property
    def _by_bare_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for name in self.photos:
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

    def __init__(self, home: Path, images: Path | None, names: Iterable[str]) -> None:
        self._parts = {name: name_parts(name) or (name,) for name in names}
        self._lengths = _usable_lengths(list(self._parts.values()))
        self._listings: dict[tuple[Path, tuple[str, ...]], tuple[Path, _Listing]] = {}
        self._home = images or home
        self._roots = self._and_below(self._home, 2)
        here = Path(os.path.abspath(home))  # noqa: PTH100 (a link's neighbours are not its target's)
        if not images and _CAPTIONS_FOLDER.fullmatch(here.name):
            self._roots.append(here.parent)
            for name in self._listing(here.parent)[1].folders:
                if _PHOTOS_FOLDER.fullmatch(name) and name != here.name:
                    self._roots += self._and_below(here.parent / name, 1)
        self._images_given = images is not None
        self._last_used = _Place(self._home, 0)

    def locate(self, names: Iterable[str], split: Split | None) -> dict[str, Path]:
        """Each name's path, or where it would be. Names are placed together: 1.jpg may be in several folders."""
        parts = {name: self._parts[name] for name in sorted(names)}
        sample = list(parts)[:: max(1, len(parts) // _SAMPLE)]
        # train/1.jpg may have moved to images/, but it is not test/1.jpg.
        written_in = {split_named_in(parts[name][-2]) for name in sample if len(parts[name]) > 1} - {None}
        places = [
            _Place(root, kept)
            for kept in self._lengths
            for root in self._roots
            if kept != 1 or not written_in or self._split_of(root) in (None, *written_in)
        ]
        best = self._best({place: sum(bool(self._find(place, n, parts[n])) for n in sample) for place in places}, split)
        paths = {name: self._find(best, name, parts[name]) for name in parts}
        file_names_suffice = (1 in self._lengths and not written_in) or all(len(name) == 1 for name in parts.values())
        elsewhere = self._spread if file_names_suffice and not all(paths.values()) else {}
        return {
            name: path or elsewhere.get(parts[name][-1]) or self._expected(best, name, parts[name])
            for name, path in paths.items()
        }

    def _best(self, hits: dict[_Place, int], split: Split | None) -> _Place:
        most = max(hits.values())

        def merit(place: _Place) -> tuple[bool, int, bool, int, int]:
            fits = split is not None and split == self._split_of(place.root) and hits[place] > most / 2
            return fits, hits[place], not place.kept, place.kept, -len(place.root.parts)

        ranked = sorted((place for place in hits if hits[place]), key=merit, reverse=True)
        if not ranked:
            return self._last_used
        for rival in ranked[1:]:
            if merit(rival) == merit(ranked[0]) and self._hold_namesakes(ranked[0].root, rival.root):
                raise CaptkError(f"the photos could be those in {ranked[0].root} or {rival.root}; choose with --images")
        if ranked[0].root not in (self._home, self._last_used.root):
            log.info("Found photos in %s", ranked[0].root)
        self._last_used = ranked[0]
        return ranked[0]

    def _hold_namesakes(self, a: Path, b: Path) -> bool:
        ours, theirs = self._listing(a)[1], self._listing(b)[1]
        return a.resolve() != b.resolve() and bool(ours.photos & theirs.photos or {*ours.folders} & {*theirs.folders})

    @cached_property
    def _spread(self) -> dict[str, Path]:
        """Photos may be spread over folders. A folder that shares a name with another holds different photos."""
        listings = [self._listing(root) for root in self._roots]
        holders = Counter(name for _, listing in listings for name in listing.photos)
        return {
            name: folder / name
            for folder, listing in listings
            if all(holders[name] == 1 for name in listing.photos)
            for name in listing.photos
        }

    def _split_of(self, root: Path) -> Split | None:
        names = root.parts[-2:] if root != self._home else ()
        return next(filter(None, map(split_named_in, reversed(names))), None)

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
