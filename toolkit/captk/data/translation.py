"""Reading a table that translates the names."""

import csv
from pathlib import Path
from typing import get_args

from captk.data.records import read_text
from captk.store.names import FORMS, MOST_TRANSLATED_WORDS, SHIPPED_LIST, VAGUE, Group, Translation
from captk_engines.decoding.words import UNSPACED
from captk_engines.errors import CaptkError

_COLUMNS = ("name", "group", "one", "many")


def read_translation(name: str) -> Translation:
    """From a shipped table, such as `ar`, or a file."""
    shipped = SHIPPED_LIST.parent / f"{name.lower()}.tsv"
    path = shipped if name.isalpha() and shipped.is_file() else Path(name)
    if not path.is_file():
        raise CaptkError(f"no translation {name}; use ar, or a table with the columns name and one")
    lines = read_text(path).splitlines()
    for mark in "\t;,":
        rows = ([" ".join(cell.split()) for cell in row] for row in csv.reader(lines, delimiter=mark))
        if header := next((own for row in rows if {"name", "one"} <= set(own := [*map(str.lower, row)])), None):
            break
    else:
        raise CaptkError(f"{path} has no header with the columns name and one; add it")
    table: Translation = {}
    for row in rows:
        english, group, one, many = (dict(zip(header, row, strict=False)).get(column, "") for column in _COLUMNS)
        key, words = f"{english}|{group}".lower(), [*one.split(), *many.split()]
        if not (english and one) or row == header:
            continue
        if group and group.lower() not in get_args(Group):
            raise CaptkError(f"{path}: {english} has the group {group}; use one of {', '.join(get_args(Group))}")
        if (
            any(row[len(header) :])
            or max(len(one.split()), len(many.split())) > MOST_TRANSLATED_WORDS
            or any(word.startswith((UNSPACED, "<")) for word in words)
            or words.count("{}") != english.count("{}")
            or table.setdefault(key, (one, many)) != (one, many)
        ):
            raise CaptkError(
                f"{path}: give {english} once, in {MOST_TRANSLATED_WORDS} plain words at most, "
                "with any {} of its own and no cell beyond the header's"
            )
    if missing := [text for text in (*FORMS[1:], *VAGUE.values()) if f"{text}|" not in table]:
        raise CaptkError(f"{path} needs a row for each of these too: {', '.join(missing)}")
    if not any(key.endswith("|person") for key in table):
        raise CaptkError(f"{path} needs rows of the group person, with the captions' words for a man, a girl and so on")
    return table
