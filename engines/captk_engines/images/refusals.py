"""Saying in one line why a photo cannot be read."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from captk_engines.errors import CaptkError, first_line


class PhotoError(CaptkError):
    """One photo cannot be read. Work on other photos can go on."""


class Refused(Exception):
    """The cause and the way out, for a `PhotoError` to give with the photo's name."""


def check_file(path: str) -> PhotoError | None:
    """What is wrong with a photo's path, as far as can be told without opening it."""
    try:
        with blaming(printable(path)):
            require_file(path)
    except PhotoError as error:
        return error
    return None


def printable(path: str | os.PathLike[str]) -> str:
    """A path on one line of valid text: control characters and bytes that are not UTF-8 become \\uXXXX."""
    return re.sub("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", lambda m: f"\\u{ord(m[0]):04x}", os.fsdecode(path))


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Decoders meet damaged files with errors of every type.
        if isinstance(error, Refused):
            cause = str(error)
        elif isinstance(error, OSError) and error.strerror and error.filename is not None:
            cause = f"{error.strerror.lower()}; check the path and its permissions"
        elif isinstance(error, MemoryError):
            cause = "there is not enough memory to decode it; scale it down"
        elif isinstance(error, ImportError):
            cause = f"its decoder is missing ({first_line(error)}); pip install pillow pillow-heif"
        else:
            cause = f"{first_line(error)}; copy it again, or save it as an ordinary JPEG or PNG"
        raise PhotoError(f"cannot read {name}: {cause}") from error


def require_file(path: str | os.PathLike[str]) -> None:
    mode = os.stat(path).st_mode  # noqa: PTH116
    if stat.S_ISDIR(mode):
        raise Refused("it is a folder; name the photos in it")
    if not stat.S_ISREG(mode):  # Opening a pipe could wait for ever.
        raise Refused("it is a pipe or a device, not a file; send its bytes to captk caption -")
