"""Any of Pillow's pixel modes as 8-bit RGB, the way that a viewer shows it on a white page."""

import io
from contextlib import suppress

import numpy as np
from PIL import Image

_BITS_PER_SAMPLE, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0  # From TIFF.


def to_rgb(image: Image.Image) -> Image.Image:
    """`image` itself where it is plain RGB already. It is never changed."""
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = _eight_bit(image)
    if image.has_transparency_data:
        image = image.convert("LA") if image.mode == "La" else image
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        page = Image.new("RGB", image.size, "white")
        page.paste(image, mask=image)
        return page
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        # Inks mean little without their profile. A damaged profile is no reason to lose the photo.
        with suppress(ImageCms.PyCMSError):
            profile, screen = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, profile, screen, outputMode="RGB") or image
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bit(image: Image.Image) -> Image.Image:
    """Deep grey, scaled. Pillow's own conversion clips it at 255."""
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    if image.mode == "F":
        if not 0 <= values.min() <= values.max() <= 1:
            raise ValueError("its floating-point values are not from 0 to 1, so white is unknown")
        grey = np.rint(values * 255).astype(np.uint8)
    else:
        if image.mode == "I" and not 0 <= values.min() <= values.max() <= 0xFFFF:
            raise ValueError("its 32-bit values are not from 0 to 65535, so white is unknown")
        bits = 12 if tags.get(_BITS_PER_SAMPLE) == (12,) else 8 if image.mode == "I" and values.max() < 256 else 16
        grey = (values >> (bits - 8)).astype(np.uint8)  # The high byte, as Pillow takes of 16-bit colour.
    if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        grey = 255 - grey
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
