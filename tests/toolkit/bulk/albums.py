"""What the tests of `caption_files` share."""

import csv
import json
import sys
from pathlib import Path

import pytest

both_layouts = pytest.mark.parametrize("out", ["out.jsonl", "out.csv"])
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs links and names of any bytes")


def rows_in(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file) if str(path).endswith(".csv") else map(json.loads, file))


def paths_in(path):
    return sorted(row["path"] for row in rows_in(path))


ALBUM = ["album/a.png", "album/b.png", "album/c.png"]


def captions_in(path):
    return {Path(row["path"]).name: row.get("caption") for row in rows_in(path)}


def edit(path, old, new):
    content = Path(path).read_bytes()
    assert old.encode() in content
    Path(path).write_bytes(content.replace(old.encode(), new.encode(), 1))
