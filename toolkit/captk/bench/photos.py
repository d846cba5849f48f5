"""The photos that a benchmark runs on."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from captk.locate import SAMPLES
from captk_engines.errors import CaptkError
from captk_engines.images import PHOTO_SUFFIXES, PhotoError, load_pixels
from captk_engines.progress import log

MOST_PHOTOS = 64


def timing_photos(images: str | Path | None) -> list[Path]:
    """The first readable photos of a folder, one photo, or with neither the samples."""
    if images is None:
        return list(SAMPLES)
    path = Path(images)
    if not path.is_dir():
        load_pixels(path, [16])
        return [path]
    photos = list(islice(_readable(path), MOST_PHOTOS))
    if not photos:
        raise CaptkError(f"{path} holds no readable photo; name a folder of photos with --images")
    return photos


def _readable(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("[!.]*")):
        if path.suffix.lower() in PHOTO_SUFFIXES and path.is_file():
            try:
                load_pixels(path, [16])
            except PhotoError as error:
                log.warning(f"left out: {error}")
            else:
                yield path
