"""Keeping the garbage collector's time and the heap's size down in a long job."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_RARELY = 200_000  # New objects between collections.


def collect_seldom() -> None:
    """Imports and tracing make millions of objects that stay, and the collector would go through them over and over."""
    first, *later = gc.get_threshold()
    gc.set_threshold(first and max(first, _RARELY), *later)


@contextmanager
def seldom_collecting() -> Iterator[None]:
    usual = gc.get_threshold()
    collect_seldom()
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def give_back_memory(generation: int = 1) -> None:
    """Graphs hold their weights in cycles, and glibc keeps what is freed until it is asked.

    Generation 2 frees old objects too, and takes half a second once PyTorch is imported.
    """
    gc.collect(generation)
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
