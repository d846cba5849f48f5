"""A report that reaches the disk line by line, so that a crash inside a GPU library still leaves one."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from captk_engines.backends.base import Absent
from captk_engines.errors import CaptkError, first_line
from captk_engines.progress import log

TITLE = "# captk selftest"


class Report:
    def __init__(self, path: Path) -> None:
        if path.is_file() and path.stat().st_size and not path.read_bytes().startswith(TITLE.encode()):
            raise CaptkError(f"{path} exists and is not a selftest's report; choose another --out")
        self.path = path
        self.failures: list[str] = []
        self.skipped: dict[str, str] = {}  # Why each thing that this machine or model lacks was not tested.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{TITLE}\n\n", encoding="utf-8")

    def write(self, text: str) -> None:
        with self.path.open("a", encoding="utf-8", errors="replace") as file:
            # It is meant to be posted, and the home folder holds the user's name.
            file.write(text.replace(str(Path.home() / "_")[:-1], str(Path("~", "_"))[:-1]) + "\n")

    def block(self, text: str) -> None:
        self.write(f"```\n{text}\n```")

    def heading(self, title: str) -> None:
        log.info(title)
        self.write(f"\n## {title}\n")

    def fail(self, what: str, why: str) -> None:
        self.failures.append(f"{what}: {why}")
        self.write(f"- FAILED: {what}: {why}")

    def skip(self, what: str, why: str) -> None:
        self.skipped[what] = why
        self.write(f"- Not run: {what}: {why}")

    def conclude(self) -> None:
        passed = "All that ran passed." if self.skipped else "All passed."
        self.write(f"\n## Result\n\n{f'{len(self.failures)} failed.' if self.failures else passed}\n")
        for failure in self.failures:
            self.write(f"- FAILED: {failure}")
        for what, why in self.skipped.items():
            self.write(f"- Not run: {what}: {why}")

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Record whatever the block raises, and go on. Only what was never installed or made is no failure."""
        try:
            yield
        except Absent as error:
            self.skip(what, str(error))
        except CaptkError as error:
            self.fail(what, str(error))
        except Exception as error:  # Any runtime's error is a finding.
            self.fail(what, first_line(error))
            self.block(traceback.format_exc())
