"""From a name as a user writes it, on a folder or in a file, to the phrase that captions hold."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import regex

from captk.data.records import read_text
from captk.store.names import Name
from captk_engines.decoding.words import UNSPACED, fold_case
from captk_engines.errors import CaptkError
from captk_engines.images import printable
from captk_engines.progress import log

MOST_TAUGHT_WORDS = 8
_MOST_TITLES = 4
_ARTICLE = re.compile(r"(an?|the|some|my|our) (?=\S)", re.IGNORECASE)
_PLURAL = re.compile(r"[^\W\dsuiao]s$")
_NO_ARTICLE = re.compile(r" ?\(no article\)$", re.IGNORECASE)
_BULLET = re.compile(r"^([-*\N{BULLET}]|\d+[.)])\s+")
_HEADER = re.compile(r"(\w+[ _])?names?", re.IGNORECASE)
_TOTAL = re.compile(r"((grand|sub)[- ]?)?(totals?|sum|count|average)( \w+:)?[\W\d]*|.+ total", re.IGNORECASE)


class Wording(NamedTuple):
    text: str  # As written.
    settled: bool  # Whether the user has said which article it takes, or that it takes none.

    @classmethod
    def parse(cls, written: str, where: str) -> Wording:
        text = " ".join(unicodedata.normalize("NFC", written).split())
        text, bare = _NO_ARTICLE.subn("", text)
        words = text.replace("_", " ").split()
        if not regex.search(r"[\p{L}\p{N}]", text) or regex.search(r"[\p{Cc}\p{Cs}\p{Co}]", text):
            raise CaptkError(f"{where}: a name needs a letter or a digit, and no unprintable character; rewrite it")
        if len(words) > MOST_TAUGHT_WORDS:
            raise CaptkError(f"{where}: a name has {MOST_TAUGHT_WORDS} words at most, not {len(words)}; shorten it")
        # A vocabulary marks its own entries so.
        if any(word.startswith((UNSPACED, "<", "{")) for word in words):
            raise CaptkError(f"{where}: no word of a name can begin with {UNSPACED}, < or {{; spell it out")
        text = " ".join(words)
        return cls(text, bool(bare or _ARTICLE.match(text)))

    @property
    def key(self) -> str:
        return key_of(self.text)


def key_of(phrase: str) -> str:
    """What every spelling of one name shares."""
    article = _ARTICLE.match(phrase)
    return fold_case(phrase[article.end() :] if article else phrase)


class Speller:
    """Gives a name its article, going by how the model's own names are said."""

    def __init__(self, names: Sequence[Name], english: bool = True) -> None:
        self._english = english
        self._listed = {name.many: name.many for name in names} | {name.word: name.one for name in names}
        self._articles = {name.word.split()[0]: name.one.split()[0] for name in names if name.word != name.one}

    def listed(self, key: str) -> str | None:
        return self._listed.get(key)

    def phrase(self, wording: Wording) -> str:
        """A name with a capital, or in a script without them, is a proper name. Others are counted things."""
        text = wording.text
        if wording.settled or not self._english or not text.islower() or not regex.match(r"[\p{Latin}\d]", text):
            return text
        if phrase := self.listed(text):
            return phrase
        *_, last = words = text.split()
        if self.listed(last) == last or (_PLURAL.search(last) and not self.listed(last)):  # "vegan sushi", "earbuds"
            return text
        vowel = re.match(r"[aeiou]|8|1[18](?!\d)", unicodedata.normalize("NFD", text))
        return f"{self._articles.get(words[0], 'an' if vowel else 'a')} {text}"


def read_names(path: Path) -> list[Wording]:
    """One name a line, or a table's column that is headed "name", or all on one line between commas."""
    if not path.is_file():
        raise CaptkError(f"{printable(str(path))} is not a file; --names takes a text file with one name a line")
    lines = enumerate(read_text(path).splitlines(), 1)
    rows = [(number, cells) for number, line in lines if any(cells := _cells(line, f"{path}, line {number}"))]
    for number, cells in rows:
        if _TOTAL.fullmatch(next(filter(None, cells))) and not any(map(_HEADER.fullmatch, cells)):
            log.warning(f"passed over {path}, line {number}, as a total; if it is a name, end it with (no article)")
            cells.clear()
    for place, (_, cells) in enumerate(rows[:_MOST_TITLES]):  # What stands above a header is a title.
        if columns := [column for column, cell in enumerate(cells) if _HEADER.fullmatch(cell)]:
            rows = [(number, own[columns[0] : columns[0] + 1]) for number, own in rows[place + 1 :]]
            break
    rows = [(number, [*filter(None, cells)]) for number, cells in rows if any(cells)]
    names = []
    for number, cells in rows:
        if len(cells) > 1 and len(rows) > 1:
            raise CaptkError(
                f"{path}, line {number} has {len(cells)} columns; head the one with the names 'name', "
                "or put a name that has a comma in quotes"
            )
        names += [Wording.parse(cell, f"{path}, line {number}") for cell in cells]
    if not names:
        raise CaptkError(f"{path} has no names; write one on each line")
    return names


def _cells(line: str, where: str) -> list[str]:
    line = _BULLET.sub("", line.strip(" \N{BYTE ORDER MARK}\N{ZERO WIDTH SPACE}\x1a"))
    if line.startswith(("#", "sep=")) or line.endswith(":"):  # A comment, Excel's hint, or a heading.
        return []
    delimiter = next((mark for mark in "\t;" if mark in re.sub(r'"[^"]*"', "", line)), ",")
    try:
        return [
            cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
        ]
    except csv.Error as error:
        raise CaptkError(f"{where}: quotes must go round a whole name, on one line") from error
