"""A photo's file with only what its pixels need, for when Pillow refuses it over its metadata or its ending.

Pillow's own remedy is a switch for the whole process, which also passes half a photo off as a whole one.
"""

import random
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from captk_engines.images import jpeg

_MOST_METADATA = 32 << 20  # Unpacked. Pillow stops at 1 MB.
_JPEG_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_NOISE = bytes(random.Random(0).choices(range(0xFF), k=64))  # Reads as picture data, since it holds no marker.
# Size, samples, compression, orientation, strips, tiles, palette, JPEG tables and YCbCr.
_TIFF_PIXEL_TAGS = {*range(256, 267), 273, 274, 277, 278, 279, 284, 292, 293, 317, *range(320, 326), 332, 338, 339, 347}
_TIFF_PIXEL_TAGS |= {*range(512, 522), *range(529, 533)}


@dataclass(frozen=True)
class Salvage:
    content: bytes
    info: dict[str, bytes] = field(default_factory=dict)  # For `Image.info`: what gives orientation and colours.
    twin: bytes | None = None  # The same, with noise where any data is missing. A whole photo decodes alike from both.


def salvage(content: bytes, kind: str) -> Salvage:
    """`kind` is Pillow's name for the format. Raises whatever it meets in a file that is past saving."""
    return {"JPEG": _jpeg, "PNG": _png, "WEBP": _webp, "AVIF": _heif, "HEIF": _heif, "TIFF": _tiff}[kind](content)


def _jpeg(content: bytes) -> Salvage:
    kept, profile = [content[:2]], []
    info: dict[str, bytes] = {}
    missing: set[tuple[int, int]] | None = None  # Each component's coefficients whose last bit is still to come.
    closed = False
    for segment in jpeg.segments(content):
        code, body, closed = segment.code, segment.body, segment.code == jpeg.END
        if closed or missing == set():
            break
        if code in (*jpeg.SEQUENTIAL, jpeg.PROGRESSIVE):
            missing = {(component, coefficient) for component in body[6::3] for coefficient in range(64)}
        elif code == jpeg.SCAN:
            if missing and not body[-1] & 0x0F:
                missing -= {(part, n) for part in body[1:-3:2] for n in range(body[-3], body[-2] + 1)}
        elif code == 0xFE or 0xE0 <= code <= 0xEF:
            if body.startswith(b"Exif\0\0"):
                info.setdefault("exif", body)
            elif body.startswith(b"http://ns.adobe.com/xap/1.0/\0"):
                info["xmp"] = body
            elif body.startswith(b"ICC_PROFILE\0"):
                profile.append(body[12:])
            if not (body.startswith(b"Adobe") and len(body) >= 12):  # Adobe's says how the colours are coded.
                continue
        kept.append(content[segment.start : segment.end])
    data = b"".join(kept)
    if not closed:
        if missing != set():
            raise EOFError("some of its scans are missing")
        data = data[: len(data.rstrip(b"\0")) + 2]  # An unfinished download is often filled up with zeros.
    info["icc_profile"] = b"".join(part[2:] for part in sorted(profile))
    data = data.rstrip(b"\xff")  # Half a marker.
    restart = bytes([0xFF, 0xD0 + len(_JPEG_RESTART.findall(kept[-1])) % 8])  # The scan may stop just before its next.
    twin = None if missing is None else data + _NOISE + restart + _NOISE + jpeg.CLOSING
    return Salvage(data + jpeg.CLOSING, info, twin)


def _png(content: bytes) -> Salvage:
    kept, info = [content[:8]], {}
    for name, body, check in _png_chunks(content):
        if name in (b"IHDR", b"PLTE", b"IDAT"):
            kept.append(len(body).to_bytes(4) + name + body + check)
        elif check == zlib.crc32(name + body).to_bytes(4):
            keyword, _, rest = body.partition(b"\0")
            with suppress(zlib.error, IndexError):
                if name == b"tRNS":
                    kept.append(len(body).to_bytes(4) + name + body + check)
                elif name == b"eXIf":
                    info["exif"] = body
                elif name == b"iCCP":
                    info["icc_profile"] = zlib.decompressobj().decompress(rest[1:], _MOST_METADATA)
                elif (name, keyword) == (b"iTXt", b"XML:com.adobe.xmp") and "xmp" not in info:
                    text = rest[2:].split(b"\0", 2)[2]
                    info["xmp"] = zlib.decompressobj().decompress(text, _MOST_METADATA) if rest[0] else text
    return Salvage(b"".join(kept), info)


def _png_chunks(content: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    start = 8
    while (name := content[start + 4 : start + 8]) not in (b"", b"IEND"):
        end = start + 8 + int.from_bytes(content[start : start + 4])
        yield name, content[start + 8 : end], content[end : end + 4]
        start = end + 4


def _webp(content: bytes) -> Salvage:
    kept, info, start = [b"WEBP"], {}, 12
    while name := content[start : start + 4]:
        size = int.from_bytes(content[start + 4 : start + 8], "little")
        end = start + 8 + size + size % 2
        if name in (b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"ANIM", b"ANMF"):
            kept.append(content[start:end])
        elif key := {b"EXIF": "exif", b"XMP ": "xmp", b"ICCP": "icc_profile"}.get(name):
            info[key] = content[start + 8 : start + 8 + size]
        start = end
    body = b"".join(kept)
    return Salvage(b"RIFF" + len(body).to_bytes(4, "little") + body, info)


def _heif(content: bytes) -> Salvage:
    """Readers pass over items of a type that they do not know. Rotation is kept elsewhere in these formats."""
    return Salvage(re.sub(rb"(?s)(infe(?:\x02.{7}|\x03.{9}))(?:Exif|mime)", rb"\1skip", content))


def _tiff(content: bytes) -> Salvage:
    """The first page's directory, shortened where it stands, so that all that it points to stays in place."""
    order = "<" if content.startswith(b"II") else ">"
    big = b"+" in content[2:4]
    offset, number = (struct.Struct(order + code) for code in ("QQ" if big else "IH"))
    first = offset.unpack_from(content, offset.size)[0]
    size, start = 4 + 2 * offset.size, first + number.size
    end = start + size * number.unpack_from(content, first)[0]
    entries = (content[at : at + size] for at in range(start, min(end, len(content)), size))
    kept = [one for one in entries if len(one) == size and struct.unpack_from(order + "H", one)[0] in _TIFF_PIXEL_TAGS]
    directory = number.pack(len(kept)) + b"".join(kept) + offset.pack(0)
    return Salvage(content[:first] + directory + content[first + len(directory) :])
