"""The file that `--out` names: written as the job goes, and read back to resume it."""

# Paths stay strings, spelt as they were given.
# ruff: noqa: PTH117, PTH118

import os
import shutil
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from captk.bulk.layouts import Csv, JsonLines, Layout, Written
from captk.bulk.rows import Row
from captk.photos.finding import Identities
from captk_engines.errors import CaptkError, UsageError
from captk_engines.images import printable
from captk_engines.storage import locked, remove_drafts, staged

_LONGEST_LINE = 1 << 20


class ResultsFile:
    """A relative path in it starts from the file's own folder, so it means the same from any working directory."""

    def __init__(self, path: Path, n_best: int) -> None:
        self.name, self.path = printable(path), Path(os.path.realpath(path))
        self._folder, self._identity = str(self.path.parent), Identities()
        layouts: dict[str, Layout] = {".jsonl": JsonLines(), ".csv": Csv(n_best, self._folder)}
        if path.suffix.lower() not in layouts:
            raise UsageError(f"--out writes JSON Lines or CSV; end {self.name} in .jsonl or .csv")
        if self.path.exists() and not self.path.is_file():
            raise UsageError(f"--out {self.name} is a folder or a device; name a file")
        self._layout = layouts[path.suffix.lower()]
        self._done: set[Hashable] = set()
        self._untidy = False

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Wait for any other run on this file, then learn what it holds."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with locked(self.path.with_name(f".{self.path.name}.lock")):
            self._done.clear()
            for line, written in self._read():
                if written and not written.failed:
                    self._done.add(self._key(written))
                self._untidy |= not written or written.failed or not line.endswith("\n")
            yield

    def has(self, photo: str) -> bool:
        return self._identity(photo) in self._done

    @contextmanager
    def appending(self, photos: Sequence[str]) -> Iterator[Callable[[Row], None]]:
        """Drop a half-written line and the failed rows of `photos`, and yield a function that adds a row."""
        if self._untidy:
            self._rewrite_without_failures_of({self._identity(photo) for photo in photos})
        with self.path.open("a", encoding="utf-8", newline="", buffering=1) as file:

            def add(row: Row) -> None:
                if not self.has(row.path):
                    file.write(self._layout.line(replace(row, path=self._spelling(row.path))) + "\n")

            if self._layout.header and not file.tell():
                file.write(self._layout.header + "\n")
            yield add

    def _key(self, written: Written) -> Hashable:
        return self._identity(os.path.join(self._folder, written.path))

    def _spelling(self, photo: str) -> str:
        """Relative where the photo was named so and lies under the file's folder, so that both can move together."""
        if os.path.isabs(photo):
            return photo
        path = Path(photo).absolute()
        if ".." in path.parts:
            path = path.parent.resolve() / path.name
        return str(path.relative_to(self._folder) if path.is_relative_to(self._folder) else path)

    def _read(self) -> Iterator[tuple[str, Written | None]]:
        """Each line with its row, or with None if it is to be dropped. Refuses a file that captk did not write."""
        if not self.path.exists():
            return
        header = self._layout.header
        with self.path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                text = line.rstrip("\n\0")  # A power cut can leave zeros at a file's end.
                is_last = not line.endswith("\n") and len(line) < _LONGEST_LINE
                if not text.strip(" ," if self._layout.header else " "):
                    yield line, None
                elif not header:
                    yield line, self._parse(number, text, is_last)
                elif is_last and header.startswith(text):
                    yield line, None
                elif text.replace('"', "") == header:
                    header = ""
                else:
                    raise self._foreign(number, f"the header {header}")

    def _parse(self, number: int, text: str, is_last: bool) -> Written | None:
        opening = self._layout.opening
        try:
            text.encode()  # Fails on what was not UTF-8, whose paths could not be matched.
            if written := self._layout.parse(text):
                return written
        except (ValueError, RecursionError):
            if is_last and opening.startswith(text[: len(opening)]):
                return None
        raise self._foreign(number, "a row of captions in UTF-8")

    def _foreign(self, number: int, expected: str) -> CaptkError:
        return CaptkError(
            f"{self.name} is left as it is: its line {number} is not {expected}, so it was edited, or written with "
            "other options or by another program; name another file for --out"
        )

    def _rewrite_without_failures_of(self, retried: set[Hashable]) -> None:
        remove_drafts(self.path)
        with (
            staged(self.path) as draft,
            draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
        ):
            shutil.copymode(self.path, draft)
            file.write(self._layout.header and self._layout.header + "\n")
            for line, written in self._read():
                if written and not (written.failed and self._key(written) in retried):
                    file.write(line.rstrip("\n\0") + "\n")
            file.flush()
            os.fsync(file.fileno())
        self._untidy = False
