import io
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps

from captk.store.locate import SAMPLES
from captk_engines.images import PhotoError, load_pixels


def pixels(photo):
    return load_pixels(photo, [64])[0]


def saved(image, kind, **options):
    file = io.BytesIO()
    if kind == "HEIF":
        pillow_heif.from_pillow(image).save(file, **options)
    else:
        image.save(file, kind, **options)
    return file.getvalue()


def gap(first, second):
    return np.abs(pixels(first).astype(int) - pixels(second)).mean()


def exif(orientation):
    tags = Image.Exif()
    tags[0x112] = orientation
    return tags


def png_claiming(width, height):
    content = bytearray(saved(Image.new("RGB", (8, 8)), "PNG"))
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


@pytest.fixture(scope="module")
def picture():
    return Image.fromarray(np.asarray(Image.open(SAMPLES[0]).resize((150, 100))))


def test_an_ordinary_photo_is_pillows_bicubic_from_any_source():
    expected = [Image.open(SAMPLES[0]).resize((size, size), Image.Resampling.BICUBIC) for size in (224, 160)]
    array = np.asarray(Image.open(SAMPLES[0]))
    opaque = np.dstack([array, np.full(array.shape[:2], 255, np.uint8)])
    content = SAMPLES[0].read_bytes()
    files = (SAMPLES[0], str(SAMPLES[0]), content, bytearray(content), Image.open(SAMPLES[0]))
    for source in (*files, array, opaque, np.asfortranarray(array), array.astype(np.uint16) * 257):
        assert all(map(np.array_equal, load_pixels(source, (224, 160)), expected))


@pytest.mark.parametrize(
    ("kind", "options", "tolerance"),
    [
        ("PNG", {}, 0),
        ("BMP", {}, 0),
        ("TIFF", {"compression": "tiff_lzw"}, 0),
        ("WEBP", {"lossless": True}, 0),
        ("JPEG", {"progressive": True, "quality": 95}, 2),
        ("AVIF", {"quality": 90}, 2),
        ("HEIF", {"quality": 90}, 2),
        ("GIF", {}, 3),
    ],
)
def test_each_format_under_a_wrong_extension(picture, tmp_path, kind, options, tolerance):
    (tmp_path / "photo.JPG").write_bytes(saved(picture, kind, **options))
    assert gap(tmp_path / "photo.JPG", picture) <= tolerance


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG", "TIFF", "MPO"])
def test_the_first_frame_is_taken(picture, kind):
    assert gap(saved(picture, kind, save_all=True, append_images=[ImageOps.invert(picture)]), picture) < 4


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "JPEG", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_turned_upright(picture, kind, orientation):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(saved(picture, "PNG", exif=exif(orientation)))))
    content = saved(picture, kind, exif=exif(orientation))
    for source in (content, Image.open(io.BytesIO(content))):
        assert gap(source, np.asarray(upright)) <= (0 if kind in ("PNG", "TIFF") else 4)


def test_a_pil_image_is_left_as_it_was():
    image = Image.open(io.BytesIO(saved(Image.open(SAMPLES[0]).resize((2400, 1200)), "JPEG", exif=exif(6))))
    assert np.array_equal(pixels(image), pixels(image))
    assert (image.size, image.getexif()[0x112]) == ((2400, 1200), 6)


def test_damaged_exif_does_not_lose_the_photo(picture):
    assert gap(saved(picture, "PNG", exif=b"Exif\0\0nonsense"), picture) == 0


def test_deep_grey_is_scaled(picture):
    grey = np.asarray(picture.convert("L"))
    deep = Image.fromarray(grey.astype(np.uint16) * 257)
    floats = Image.fromarray(grey.astype(np.float32) / 255)
    for source in (saved(deep, "PNG"), saved(deep, "TIFF"), deep.convert("I"), saved(floats, "TIFF"), grey[..., None]):
        assert gap(source, grey) == 0


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "L", "RGB", "I;16"])
def test_transparency_goes_on_white(mode):
    key = {"P": 0, "L": 0, "RGB": (0, 0, 0), "I;16": 0}.get(mode)
    assert (pixels(saved(Image.new(mode, (9, 9)), "PNG", transparency=key)) == 255).all()


def test_half_transparency_is_blended():
    assert pixels(np.full((4, 4, 4), (0, 100, 255, 128), np.uint8))[0, 0].tolist() == [127, 177, 255]


def test_cmyk_survives_a_profile_that_does_not_fit(picture):
    wrong = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for profile in (None, b"nonsense", wrong):
        assert gap(saved(picture.convert("CMYK"), "JPEG", quality=95, icc_profile=profile), picture) < 2


def test_a_large_jpeg_is_decoded_at_reduced_scale(picture):
    content = saved(picture.resize((2400, 2100)), "JPEG")
    assert 0 < gap(content, Image.open(io.BytesIO(content))) < 1


def test_real_files(data):
    formats = data / "formats"
    files = [path for path in formats.glob("*/*") if not any(word in path.name for word in ("LICENSE", "README"))]
    assert {pixels(path).shape for path in files} == {(64, 64, 3)}
    turned = formats / "exif-orientation"
    assert all(gap(path, turned / "Landscape_1.jpg") < 3 for path in turned.glob("*.jpg"))
    suite = formats / "pngsuite"
    assert all(gap(path, suite / path.name.replace("basi", "basn")) == 0 for path in suite.glob("basi*"))
    assert all((pixels(path)[0, 0] == 255).all() for path in suite.glob("tb*"))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "empty"),
        (b"<html>", "not a JPEG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a JPEG"),
        (SAMPLES[0].read_bytes()[:5000], "truncated"),
        (png_claiming(20_000, 20_000), "250 megapixels"),
        (png_claiming(9_000_000, 1), "100000 a side"),
        (np.zeros((9, 9, 3)), "float64"),
        (np.zeros((3, 9, 9), np.uint8), "shape"),
        (np.zeros((0, 9, 3), np.uint8), "no pixels"),
        (Image.new("F", (9, 9), 300), "not from 0 to 1"),
        (None, "NoneType"),
        ("missing\n\udce9.jpg", r"missing\\u000a\\udce9.jpg: no such file"),
        (".", "folder"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_refusals_name_the_cause(source, cause):
    with pytest.raises(PhotoError, match=cause):
        pixels(source)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF"])
@pytest.mark.filterwarnings("ignore")
def test_a_file_cut_short_is_refused(picture, kind):
    content = saved(picture, kind)
    for length in (13, 40, len(content) // 2):
        with pytest.raises(PhotoError):
            pixels(content[:length])


@pytest.mark.skipif(sys.platform != "linux", reason="needs FIFOs and RLIMIT_AS")
def test_a_pipe_and_a_photo_past_the_limit_are_refused_under_a_memory_cap(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    (tmp_path / "vast.png").write_bytes(png_claiming(60_000, 60_000))
    Image.new("L", (16_384, 12_288), 99).save(tmp_path / "phone.jpg")
    script = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))
from captk_engines.images import PhotoError, load_pixels
for name in ("pipe.jpg", "vast.png", "phone.jpg"):
    try:
        print(load_pixels(name, [8])[0].max())
    except PhotoError as error:
        print(error)
assert "pillow_heif" not in sys.modules
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    pipe, vast, phone = run.stdout.splitlines()
    assert "a pipe" in pipe
    assert "past the limit" in vast
    assert phone == "99"
