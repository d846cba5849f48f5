"""The photos that a benchmark runs on."""

from collections.abc import Sequence
from pathlib import Path

from captk.photos.finding import find_photos
from captk.store.locate import SAMPLES
from captk_engines.errors import CaptkError
from captk_engines.images import PhotoError, load_pixels
from captk_engines.progress import log

Images = str | Path | Sequence[Path] | None
MOST_PHOTOS = 64


def timing_photos(images: Images) -> list[Path]:
    """The first readable photos of the named files and folders or, with none named, the samples."""
    if images is None:
        return list(SAMPLES)
    photos: list[Path] = []
    faults: list[str] = []
    for found in find_photos([str(images)] if isinstance(images, str | Path) else map(str, images)):
        if not isinstance(found, str):
            faults.append(str(found.error))
            continue
        try:
            load_pixels(found, [16])
            photos.append(Path(found))
        except PhotoError as error:
            faults.append(str(error))
        if len(photos) == MOST_PHOTOS:
            break
    if not photos:
        raise CaptkError(f"no photo to time: {faults[0] if faults else 'none was named'}")
    for fault in faults:
        log.warning(f"left out: {fault}")
    return photos
