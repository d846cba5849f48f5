"""Keeping Pillow strict about files that are cut short, in a program that has set `LOAD_TRUNCATED_IMAGES`."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import ImageFile

_lock = threading.Lock()
_strict_threads: list[int] = []


class _OnlyForOthers:
    """Takes the switch's place while captk decodes. Turning it off would break the host's own threads."""

    def __bool__(self) -> bool:
        return threading.get_ident() not in _strict_threads


@contextmanager
def refusing_truncated() -> Iterator[None]:
    with _lock:
        if ImageFile.LOAD_TRUNCATED_IMAGES:
            ImageFile.LOAD_TRUNCATED_IMAGES = _OnlyForOthers()  # type: ignore[assignment]
        _strict_threads.append(threading.get_ident())
    try:
        yield
    finally:
        with _lock:
            _strict_threads.remove(threading.get_ident())
            if not _strict_threads and isinstance(ImageFile.LOAD_TRUNCATED_IMAGES, _OnlyForOthers):
                ImageFile.LOAD_TRUNCATED_IMAGES = True
