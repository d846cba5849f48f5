"""Photos, however they come, as upright 8-bit RGB at the sizes that a model takes."""

import io
import os
import re
import stat
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pkgutil import resolve_name
from typing import IO, TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from captk_engines.colour import apply_profile, narrowed, profile_of, to_rgb
from captk_engines.errors import CaptkError, first_line
from captk_engines.truncation import refusing_truncated

if TYPE_CHECKING:
    from captk_engines.salvage import Salvage

Photo: TypeAlias = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | np.ndarray
Pixels: TypeAlias = NDArray[np.uint8]
_Reader: TypeAlias = type[ImageFile.ImageFile]

PHOTO_SUFFIXES = frozenset(
    {
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".mpo"),
        *(".heic", ".heif", ".hif", ".avif"),
        *(".png", ".apng", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    }
)
RESIZE_FILTER = "bicubic"
MAX_PIXELS = 250_000_000  # Phones reach 201 million.
MAX_JPEG_PIXELS = 500_000_000  # Cameras that shift their sensor reach 406 million.
MAX_SIDE = 100_000  # Resizing takes memory by the side's length, however few the pixels.

# A JPEG is decoded at reduced scale only while both sides stay this long, so that a photo of ordinary size gives the
# same pixels as its copy in a lossless format.
_LEAST_REDUCED_SIDE = 512
_HUGE_PIXELS = 64_000_000
_one_huge_photo = threading.RLock()
# Pillow keeps the high byte of 16-bit colour. Told the other byte order, it keeps the low one.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

# How each format begins, and its reader. `Image.open` would import every plugin to reach the rarer ones, and would
# apply Pillow's limit, which is below what phones make.
_READERS = (
    (rb"\xff\xd8\xff", "PIL.JpegImagePlugin:JpegImageFile"),  # An MPO begins with its main photo.
    (rb"\x89PNG", "PIL.PngImagePlugin:PngImageFile"),
    (rb"RIFF....WEBP", "PIL.WebPImagePlugin:WebPImageFile"),
    (rb"....ftyp(....)*?avi[fs]", "PIL.AvifImagePlugin:AvifImageFile"),
    (rb"....ftyp(he[iv].|m[is]f1)", "pillow_heif:HeifImageFile"),
    (rb"II[*+]\0|MM\0[*+]", "PIL.TiffImagePlugin:TiffImageFile"),
    (rb"BM", "PIL.BmpImagePlugin:BmpImageFile"),
    (rb"GIF8[79]a", "PIL.GifImagePlugin:GifImageFile"),
)
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class PhotoError(CaptkError):
    """One photo cannot be read. Work on other photos can go on."""


class _Refused(Exception):
    """The cause and the way out, for a `PhotoError` to give with the photo's name."""


def load_pixels(photo: Photo, sizes: Sequence[int]) -> list[Pixels]:
    """The whole photo squeezed to each of `sizes`, as (size, size, 3) arrays. `photo` is left as it was."""
    if isinstance(photo, str | os.PathLike):
        with _blaming(printable(photo)):
            _require_file(photo)
            with open(photo, "rb") as file:  # noqa: PTH123
                return _decode(file, sizes)
    name = getattr(photo, "name", None)
    with _blaming(printable(name) if isinstance(name, str) else "the photo"):
        if isinstance(photo, bytes | bytearray | memoryview):
            return _decode(io.BytesIO(photo), sizes)
        if hasattr(photo, "read"):
            return _decode(io.BytesIO(_content_of(cast(IO[bytes], photo))), sizes)
        image = photo if isinstance(photo, Image.Image) else _from_array(photo)
        with _room_for(image, MAX_PIXELS), refusing_truncated():
            return _resized(image, sizes)


def check_file(path: str) -> PhotoError | None:
    """What is wrong with a photo's path, as far as can be told without opening it."""
    try:
        with _blaming(printable(path)):
            _require_file(path)
    except PhotoError as error:
        return error
    return None


def printable(path: str | os.PathLike[str]) -> str:
    """A path on one line of valid text: control characters and bytes that are not UTF-8 become \\uXXXX."""
    return re.sub("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", lambda m: f"\\u{ord(m[0]):04x}", os.fsdecode(path))


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Decoders meet damaged files with errors of every type.
        if isinstance(error, _Refused):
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


def _require_file(path: str | os.PathLike[str]) -> None:
    mode = os.stat(path).st_mode  # noqa: PTH116
    if stat.S_ISDIR(mode):
        raise _Refused("it is a folder; name the photos in it")
    if not stat.S_ISREG(mode):  # Opening a pipe could wait for ever.
        raise _Refused("it is a pipe or a device, not a file; send its bytes to captk caption -")


def _content_of(file: IO[bytes]) -> bytes:
    """All of a file that can seek, which is left open and where it was. Of a stream, the rest."""
    if isinstance(file, io.TextIOBase):
        raise _Refused("it is open as text; open it with the mode rb")
    if getattr(file, "closed", False):
        raise _Refused("it is closed; keep it open until it is captioned")
    if not (hasattr(file, "seekable") and file.seekable()):
        return file.read()
    position = file.tell()
    file.seek(0)
    content = file.read()
    file.seek(position)
    return content


def _decode(file: IO[bytes], sizes: Sequence[int]) -> list[Pixels]:
    head = file.read(48)
    name = next((reader for start, reader in _READERS if re.match(start, head, re.DOTALL)), None)
    if not head:
        raise _Refused("it is empty; copy it again")
    if name is None:
        raise _Refused("it is not a JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP or GIF image; convert it to one of them")
    reader = resolve_name(name)
    with refusing_truncated():
        try:
            return _read(reader, file, sizes)
        except (_Refused, MemoryError):
            raise
        except Exception:
            with suppress(Exception):  # The first error is the one about the user's own file.
                saved = _salvaged(reader, file)
                return _read(reader, io.BytesIO(saved.content), sizes, saved)
            raise


def _salvaged(reader: _Reader, file: IO[bytes]) -> "Salvage":
    from captk_engines.salvage import salvage

    file.seek(0)
    return salvage(file.read(), str(reader.format))


def _read(reader: _Reader, file: IO[bytes], sizes: Sequence[int], saved: "Salvage | None" = None) -> list[Pixels]:
    image, jpeg = _open(reader, file), reader.format == "JPEG"
    with _room_for(image, MAX_JPEG_PIXELS if jpeg else MAX_PIXELS), _freeing(image):
        tiles = list(image.tile)
        _load(image, sizes)
        if saved:
            image.info.update(saved.info)
        elif jpeg and _may_be_filled_up(image, file):
            saved = _salvaged(reader, file)
        if saved and saved.twin and _load(_open(reader, io.BytesIO(saved.twin)), sizes).tobytes() != image.tobytes():
            raise _Refused("it is truncated: part of the picture is missing; copy it again")
        return _resized(_with_low_bytes(image, tiles, file), sizes)


def _open(reader: _Reader, file: IO[bytes]) -> ImageFile.ImageFile:
    """Read the header."""
    file.seek(0)
    try:
        return reader(file)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        if reader.format != "JPEG":  # Others may take the memory as they open.
            raise
    file.seek(0)
    with _pillows_limit(1 << 32):  # Any JPEG's header. `_room_for` applies our own limit.
        return reader(file)


@contextmanager
def _freeing(image: Image.Image) -> Iterator[None]:
    """A PhotoError's traceback would keep the decoded pixels alive. The file stays open, for another try."""
    try:
        yield
    finally:
        Image.Image.close(image)


def _load(image: ImageFile.ImageFile, sizes: Sequence[int]) -> Image.Image:
    if image.format == "JPEG":
        side = max(_LEAST_REDUCED_SIDE, 2 * max(sizes))
        image.draft("RGB", (side, side))
    image.load()
    return image


def _may_be_filled_up(jpeg: Image.Image, file: IO[bytes]) -> bool:
    """libjpeg makes grey of what is missing before a closing marker, and reads an unfinished download's zeros."""
    file.seek(-8, os.SEEK_END)
    return not any(file.read()) or jpeg.getpixel((jpeg.width - 1, jpeg.height - 1)) in (128, (128, 128, 128))


def _with_low_bytes(image: ImageFile.ImageFile, tiles: list[Any], file: IO[bytes]) -> Image.Image:
    """Where 16-bit colour uses only 14 of its bits or fewer, most of the photo is in the bytes that Pillow drops."""
    layouts = {tile.args if isinstance(tile.args, str) else tile.args[0] for tile in tiles if tile.args}
    layout = next((one for one in layouts if re.fullmatch("(RGBA?|LA);16[BLN]", str(one))), None)
    if layout is None or (high := np.asarray(image))[..., :3].max() >= 64:
        return image
    # Grey with alpha has no other order, but its four bytes can pass for channels.
    other, low = ("RGBA", [1, 1, 1, 3]) if layout == "LA;16B" else (layout[:-1] + _OTHER_ORDER[layout[-1]], slice(None))
    again = _open(type(image), file)
    again.tile = [tile._replace(args=other if tile.args == layout else (other, *tile.args[1:])) for tile in tiles]
    whole = Image.fromarray(narrowed(high.astype(np.uint16) << 8 | np.asarray(again)[..., low]))
    whole.info = image.info
    return whole


def _from_array(array: object) -> Image.Image:
    if not isinstance(array, np.ndarray):
        raise _Refused(f"it is a {type(array).__name__}; give a path, a binary file, bytes, a PIL image or an array")
    if array.dtype.kind != "u" or array.dtype.itemsize > 2:
        raise _Refused(f"its values are {array.dtype}, whose white is unknown; give uint8 from 0 to 255")
    if array.ndim < 2 or array.shape[2:] not in ((), (1,), (2,), (3,), (4,)):
        raise _Refused(f"its shape is {array.shape}; give (height, width) or (height, width, 1 to 4 channels)")
    if array.dtype.itemsize == 2:
        array = narrowed(array)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


@contextmanager
def _room_for(image: Image.Image, limit: int) -> Iterator[None]:
    """Refuse by the header alone what is past the limits, and let threads decode huge photos only in turn."""
    width, height = image.size
    if not width * height:
        raise _Refused("it has no pixels; check what made it")
    if width * height > limit or max(width, height) > MAX_SIDE:
        raise _Refused(
            f"it is {width} x {height}, past the limit of {limit // 10**6} megapixels and {MAX_SIDE} a side; "
            "scale it down"
        )
    if width * height <= _HUGE_PIXELS:
        yield
        return
    # TIFF's reader applies Pillow's limit again while it loads.
    with _pillows_limit(limit) if image.format == "TIFF" else _one_huge_photo:
        yield


@contextmanager
def _pillows_limit(pixels: int) -> Iterator[None]:
    """Raise it for a while."""
    with _one_huge_photo:
        before = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = before and max(before, pixels)
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = before


def _resized(image: Image.Image, sizes: Sequence[int]) -> list[Pixels]:
    image.load()  # Before the orientation is read: a TIFF turns itself as it loads, and a PNG's EXIF may come last.
    turn, profile = _turn_of(image), profile_of(image)
    image = to_rgb(image)
    if turn is not None:
        image = image.transpose(turn)

    def resize(size: int) -> Pixels:
        return np.asarray(apply_profile(image.resize((size, size), Image.Resampling.BICUBIC), profile))

    if len(sizes) == 1:
        return [resize(sizes[0])]
    with ThreadPoolExecutor() as pool:  # Each resize takes as long as decoding did, and Pillow releases the GIL.
        others = pool.map(resize, sizes[:-1])
        last = resize(sizes[-1])
        return [*others, last]


def _turn_of(image: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a photo whose EXIF is damaged, as it was stored.
        return None
