"""Whether a HEIC's picture is all there. libheif fills in missing tiles, and a thumbnail outlasts them anyway.

The boxes are those of ISO/IEC 14496-12.
"""

import io
import os
from collections.abc import Iterator
from typing import IO

_TAIL = 8  # Bytes. HEVC never has this many zeros in a row.


class _Fields(io.BytesIO):
    """The content of a box that begins with a version and flags."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content[4:])
        self.version = content[0]

    def number(self, size: int) -> int:
        if len(digits := self.read(size)) < size:
            raise EOFError("its list of parts is damaged")
        return int.from_bytes(digits)


def is_cut_short(file: IO[bytes]) -> bool:
    """Whether the main picture, or a tile of it, lies past the file's end or in an unfinished download's zeros."""
    meta = next((file.read(size) for name, size in _boxes(file) if name == b"meta"), b"")
    parts = {name: _Fields(content) for name, content in _contents(meta[4:]) if name in (b"pitm", b"iloc", b"iref")}
    if not parts.keys() >= {b"pitm", b"iloc"}:
        return False
    needed = {parts[b"pitm"].number(4 if parts[b"pitm"].version else 2)}
    sources = dict(_sources(parts[b"iref"])) if b"iref" in parts else {}
    needed = _with_sources(needed, sources) - sources.keys()  # A grid's own few bytes may well be zeros.
    end = max((end for item, end in _ends(parts[b"iloc"]) if item in needed), default=0)
    if end <= _TAIL:
        return False
    file.seek(end - _TAIL)
    return len(tail := file.read(_TAIL)) < _TAIL or not any(tail)


def _boxes(file: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """Each box's name and the size of its content, with `file` at the start of that."""
    length, start = file.seek(0, os.SEEK_END), 0
    while start + 8 <= length:
        file.seek(start)
        size, name = int.from_bytes(file.read(4)) or length - start, file.read(4)
        start = min(start + (int.from_bytes(file.read(8)) if size == 1 else size), length)
        if start < file.tell():
            return
        yield name, start - file.tell()


def _contents(content: bytes) -> list[tuple[bytes, bytes]]:
    file = io.BytesIO(content)
    return [(name, file.read(size)) for name, size in _boxes(file)]


def _sources(references: _Fields) -> Iterator[tuple[int, set[int]]]:
    """Each derived picture, such as a grid, and the items that it is made of."""
    size = 4 if references.version else 2
    for name, content in _contents(references.read()):
        if name == b"dimg":
            starts = range(size + 2, len(content), size)
            yield int.from_bytes(content[:size]), {int.from_bytes(content[at : at + size]) for at in starts}


def _with_sources(items: set[int], sources: dict[int, set[int]]) -> set[int]:
    while further := {source for item in items for source in sources.get(item, ())} - items:
        items = items | further
    return items


def _ends(places: _Fields) -> Iterator[tuple[int, int]]:
    """For each piece of each item that is kept at a place in the file: the item, and where the piece ends."""
    offset, length, base, index = (half for byte in places.read(2) for half in divmod(byte, 16))
    size = 4 if places.version == 2 else 2
    for _ in range(places.number(size)):
        item, method = places.number(size), places.number(2) & 15 if places.version else 0
        other_file, start = places.number(2), places.number(base)
        for _ in range(places.number(2)):
            places.number(index if places.version else 0)
            end = start + places.number(offset) + places.number(length)
            if not (method or other_file):
                yield item, end
