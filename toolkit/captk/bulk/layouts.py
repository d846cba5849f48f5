"""Rows as lines of JSON Lines or CSV. A row is always one line, so a killed run can damage only the last."""

# Paths stay strings, spelt as they were given.
# ruff: noqa: PTH117, PTH118

import csv
import io
import json
import os
import re
from typing import NamedTuple, Protocol

from captk.bulk.rows import Row
from captk_engines.images import printable

_FORMULA_STARTS = ("=", "+", "-", "@")


class Written(NamedTuple):
    path: str
    failed: bool


class Layout(Protocol):
    header: str  # Empty if there is none.
    opening: str  # How every row begins.

    def line(self, row: Row) -> str: ...

    def parse(self, line: str) -> Written | None:
        """None for a whole row that captk did not write. Raises ValueError for what is no whole row at all."""


class JsonLines:
    header = ""
    opening = '{"path": "'
    _KEYS = ({"path", "error"}, {"path", "caption", "score"}, {"path", "caption", "score", "alternatives"})

    def line(self, row: Row) -> str:
        return row.as_json()

    def parse(self, line: str) -> Written | None:
        fields = json.loads(line)
        ours = isinstance(fields, dict) and set(fields) in self._KEYS and isinstance(fields["path"], str)
        return Written(fields["path"], "error" in fields) if ours else None


class Csv:
    opening = '"'

    def __init__(self, n_best: int, folder: str) -> None:
        self._folder = folder
        others = [f"alternative_{rank}{part}" for rank in range(1, n_best) for part in ("", "_score")]
        # The error comes last, so that a row cut anywhere before it is short of a cell.
        self._columns = ["path", "caption", "score", *others, "error"]
        self.header = ",".join(self._columns)

    def line(self, row: Row) -> str:
        path = printable(row.path)
        # ./ keeps a path a path, where a spreadsheet would take it for a formula, a number or a date.
        plain = os.path.isabs(path) or (path[0].isalnum() and re.search(r"\.[a-z]{3}", path, re.IGNORECASE))
        cells: list[str | float] = [path if plain else f"./{path}"]
        for caption in (row.caption, *row.caption.alternatives) if row.caption else ():
            cells += [as_text(caption.text), round(caption.score, 4)]
        cells += [""] * (len(self._columns) - 1 - len(cells)) + [as_text(row.error or "")]
        # All text is quoted, or a spreadsheet that splits at semicolons could find a formula inside a cell.
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_NONNUMERIC, lineterminator="").writerow(cells)
        return line.getvalue()

    def parse(self, line: str) -> Written | None:
        try:
            cells = next(csv.reader([line], strict=True))
        except csv.Error as error:
            raise ValueError(line) from error
        if len(cells) < len(self._columns):
            raise ValueError(line)
        if len(cells) > len(self._columns):
            return None
        path = cells[0]
        if "\\u" in path and not os.path.lexists(os.path.join(self._folder, path)):
            path = re.sub(r"\\u([0-9a-f]{4})", lambda escape: chr(int(escape[1], 16)), path)
        return Written(path, not cells[1])


def as_text(cell: str) -> str:
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell
