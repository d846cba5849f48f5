"""Photos, however they come, as upright 8-bit RGB at the sizes that a model takes."""

import io
import os
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from captk_engines.errors import CaptkError, first_line

Photo: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
Pixels: TypeAlias = NDArray[np.uint8]

PHOTO_SUFFIXES = frozenset(
    {
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".mpo",
        ".png",
        ".webp",
        ".avif",
        ".heic",
        ".heif",
        ".tif",
        ".tiff",
        ".bmp",
        ".gif",
    }
)
RESIZE_FILTER = "bicubic"
# A JPEG is decoded at reduced scale only while both sides stay this long, so that a photo of ordinary size gives the
# same pixels as its copy in a lossless format.
_LEAST_REDUCED_SIDE = 512


class PhotoError(CaptkError):
    """One photo cannot be read. Work on other photos can go on."""


def load_pixels(photo: Photo, sizes: Sequence[int]) -> list[Pixels]:
    """The whole photo squeezed to each of `sizes`, as (size, size, 3) arrays."""
    name = os.fspath(photo) if isinstance(photo, str | os.PathLike) else "the photo"
    try:
        if isinstance(photo, np.ndarray):
            image = Image.fromarray(photo)
        elif isinstance(photo, Image.Image):
            image = photo
        else:
            image = Image.open(io.BytesIO(photo) if isinstance(photo, bytes) else photo)
            side = max(_LEAST_REDUCED_SIDE, 2 * max(sizes))
            image.draft("RGB", (side, side))
        image = ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, ValueError) as error:
        raise PhotoError(f"cannot read {name}: {first_line(error)}") from error
    return [np.asarray(image.resize((size, size), Image.Resampling.BICUBIC)) for size in sizes]
