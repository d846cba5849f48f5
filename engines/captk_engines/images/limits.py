"""How large a photo may be."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from captk_engines.images.refusals import Refused

MAX_PIXELS = 250_000_000  # Phones reach 201 million.
MAX_JPEG_PIXELS = 500_000_000  # Cameras that shift their sensor reach 406 million.
MAX_SIDE = 100_000  # Resizing takes memory by the side's length, however few the pixels.

_HUGE_PIXELS = 64_000_000
_one_huge_photo = threading.RLock()


@contextmanager
def room_for(size: tuple[int, int], kind: str | None = None) -> Iterator[None]:
    """Refuse by the header alone what is past the limits, and let threads decode huge photos only in turn.

    `kind` is Pillow's name for the format, where it matters to the decoding.
    """
    (width, height), limit = size, MAX_JPEG_PIXELS if kind == "JPEG" else MAX_PIXELS
    if not width * height:
        raise Refused("it has no pixels; check what made it")
    if width * height > limit or max(width, height) > MAX_SIDE:
        raise Refused(
            f"it is {width} x {height}, past the limit of {limit // 10**6} megapixels and {MAX_SIDE} a side; "
            "scale it down"
        )
    if width * height <= _HUGE_PIXELS:
        yield
        return
    # TIFF's reader applies Pillow's limit again while it loads.
    with pillows_limit(limit) if kind == "TIFF" else _one_huge_photo:
        yield


@contextmanager
def pillows_limit(pixels: int) -> Iterator[None]:
    """Raise it for a while."""
    with _one_huge_photo:
        before = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = before and max(before, pixels)
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = before
