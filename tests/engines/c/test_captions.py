"""The library and its example say what Python says."""

# ruff: noqa: RUF001

import hashlib
import json
import shutil
import subprocess
from contextlib import contextmanager

import numpy as np
import onnx
import pytest
from msgspec.structs import replace
from PIL import Image

import captk
from captk_engines.bundles.bundle import editing
from tests import shapes
from tests.engines.c.binding import BAD_ARGUMENT, UNAVAILABLE, Captioner, Failure
from tests.engines.test_images import profile


@pytest.fixture(scope="module")
def python(bundle):
    with captk.Captioner.load(bundle, "onnxruntime", "fp32") as captioner:
        yield captioner


@pytest.fixture(scope="module")
def c(library, bundle):
    with Captioner(library, bundle) as captioner:
        yield captioner


@pytest.mark.parametrize(
    "options", [{}, {"beam": 1}, {"beam": 5, "min_length": 9}, {"max_length": 3}, {"banned": (" Red", "blue", "qqq")}]
)
def test_words_and_scores_are_pythons(c, python, photos, options):
    arrays = [np.asarray(Image.open(photo).convert("RGB"))[i:, 3:] for i, photo in enumerate(photos[::6])]
    expected = [(one.text, pytest.approx(one.score, abs=1e-3)) for one in python.caption_many(arrays, **options)]
    assert c.caption(arrays, **options) == expected
    assert c.caption(arrays[-1:], **options) == expected[-1:]


@pytest.mark.parametrize("options", [{}, {"banned": ("sea",)}, {"max_length": 2}])
def test_names_confidences_vectors_and_tags_are_pythons(library, naming_bundle, options):
    arrays = [np.asarray(shapes.draw(colour, "white")) for colour in shapes.COLOURS]
    with captk.Captioner.load(naming_bundle, "onnxruntime", "fp32") as python, Captioner(library, naming_bundle) as c:
        expected = list(python.caption_many(arrays, **options))
        assert [text for text, _ in c.caption(arrays, **options)] == [one.text for one in expected]
        assert c.confidences == pytest.approx([one.confidence for one in expected], abs=1e-4)
        assert np.allclose([c.vector(i) for i in range(len(arrays))], [one.vector for one in expected], atol=1e-5)
        tags = [c.tags(i) for i in range(len(arrays))]
        assert tags == [one.tags for one in expected] and ("green sea turtle", "animal") in tags
        assert c.vector(len(arrays)) is None and c.tags(len(arrays)) is None


def test_each_words_chance_lowers_the_confidence_as_in_python(library, naming_bundle, tmp_path):
    with editing(shutil.copytree(naming_bundle, tmp_path / "bundle")) as edit:
        fp32, count = edit.bundle.manifest.fp32, edit.bundle.words.index("<name>")
        model = onnx.load(edit.bundle.file(fp32.encoder))
        next(node for node in model.graph.node if "word_chances" in node.output).output[0] = "own_chances"
        by_id = np.linspace(0.5, 1, count, dtype=np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(by_id, "by_id"))
        model.graph.node.append(onnx.helper.make_node("Mul", ["own_chances", "by_id"], ["word_chances"]))
        encoder = edit.add_file("encoder.onnx", model.SerializeToString())
        edit.put_variant(replace(fp32, encoder=encoder, expected=replace(fp32.expected, outputs=None)))
    lowered = tmp_path / "bundle"

    arrays = [np.asarray(shapes.draw(colour, "white")) for colour in shapes.COLOURS]
    with captk.Captioner.load(lowered, "onnxruntime", "fp32") as python, Captioner(library, lowered) as c:
        c.caption(arrays)
        assert c.confidences == pytest.approx([one.confidence for one in python.caption_many(arrays)], rel=1e-3)
    with Captioner(library, naming_bundle) as plain:
        plain.caption(arrays)
    assert 0 < c.confidences[0] < plain.confidences[0] / 2


@pytest.mark.slow
@pytest.mark.parametrize("banned", [(), ("acme", "Émile"), ("ACME", "émile")])
def test_taught_names_are_said_and_banned_as_in_python(library, taught_bundle, banned):
    arrays = [np.asarray(shapes.draw(colour, "white")) for colour in ("green", "blue")]
    with captk.Captioner.load(taught_bundle, "onnxruntime", "fp32") as python, Captioner(library, taught_bundle) as c:
        said = [text for text, _ in c.caption(arrays, banned=banned)]
        expected = [(one.text, one.tags) for one in python.caption_many(arrays, banned=banned)]
        assert [(text, c.tags(i)) for i, text in enumerate(said)] == expected
    assert ["Acme" in said[0], "Émile" in said[1]] == [not banned] * 2


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_bundle_of_format_1_still_captions(library, stored, precision):
    rows = [row for row in map(json.loads, (stored / "captions.jsonl").read_text().splitlines()) if "caption" in row]
    with Captioner(library, stored / "bundle", precision=precision) as captioner:
        said = captioner.caption([np.asarray(Image.open(stored / row["path"])) for row in rows])
        assert captioner.vector(0) is None and captioner.info.vector_length == 0
    tolerance = 1e-3 if precision == "fp32" else 0.2
    assert np.isnan(captioner.confidences).all()
    assert said == [(row["caption"], pytest.approx(row["score"], abs=tolerance)) for row in rows]


def test_a_bundle_of_format_2_still_captions(library, stored_with_names):
    lines = (stored_with_names / "captions.jsonl").read_text(encoding="utf-8").splitlines()
    rows = [row for row in map(json.loads, lines) if "caption" in row]
    with Captioner(library, stored_with_names / "bundle", precision="fp32") as captioner:
        said = captioner.caption([np.asarray(Image.open(stored_with_names / row["path"])) for row in rows])
        assert captioner.tags(0) == () and np.linalg.norm(captioner.vector(0)) == pytest.approx(1, abs=1e-4)
    assert said == [(row["caption"], pytest.approx(row["score"], abs=2e-3)) for row in rows]
    assert list(captioner.confidences) == pytest.approx([row["confidence"] for row in rows], abs=2e-3)


@pytest.fixture
def saying(library, stored):
    """Python's and C's captioners for a model that says `entry` in place of "box", and a photo of a box."""

    @contextmanager
    def saying(entry):
        bundle = stored / "bundle"
        words = (bundle / "vocabulary.txt").read_bytes().replace(b"\nbox\n", f"\n{entry}\n".encode())
        (bundle / "vocabulary.txt").write_bytes(words)
        manifest = json.loads((bundle / "manifest.json").read_text())
        manifest["files"]["vocabulary.txt"] |= {"size": len(words), "sha256": hashlib.sha256(words).hexdigest()}
        (bundle / "manifest.json").write_text(json.dumps(manifest))
        with (
            captk.Captioner.load(bundle, "onnxruntime", "fp32") as python,
            Captioner(library, bundle, precision="fp32") as c,
        ):
            yield python, c, np.asarray(Image.open(stored / "album" / "blue-black.png"))

    return saying


@pytest.mark.parametrize(
    ("entry", "typed", "is_banned"),
    [
        ("الكلب", "كَلْـب", True),
        ("وكلبًا", "الكلب", True),
        ("للأسود", "اسود", True),
        ("بدراجتها", "دراجة", True),
        ("كلبان", "كلب", False),
        ("به", "", False),
        ("Иван", "иван", True),
        ("σκύλος", "ΣΚΎΛΟΣ", True),
        ("kırmızı", "KIRMIZI", True),
        ("kirli", "KİRLİ", True),
        ("l'eau", "l’eau", True),
        ("côte", "cote", False),
        ("+箱", "箱", True),
        ("+𠮷", "𠮟", False),
    ],
)
def test_other_languages_are_banned_as_in_python(saying, entry, typed, is_banned):
    with saying(entry) as (python, c, photo):
        [(text, _)] = c.caption([photo], banned=(typed,))
        assert text == python.caption(photo, banned=(typed,)).text
    assert (entry.removeprefix("+") not in text) == is_banned


def test_a_ban_that_takes_several_entries_is_refused_as_in_python(saying):
    with saying("+箱") as (python, c, photo):
        with pytest.raises(captk.CaptkError) as expected:
            python.caption(photo, banned=("箱子",))
        with pytest.raises(Failure) as failure:
            c.caption([photo], banned=("箱子",))
    assert (failure.value.status, str(failure.value)) == (BAD_ARGUMENT, str(expected.value))


@pytest.mark.parametrize(
    "options", [{"beam": 0}, {"beam": 65}, {"min_length": 0}, {"max_length": 999}, {"banned": ("two words",)}]
)
def test_bad_search_options(c, options):
    with pytest.raises(Failure) as failure:
        c.caption([np.zeros((4, 4, 3), np.uint8)], **options)
    assert failure.value.status == BAD_ARGUMENT


@pytest.mark.parametrize(
    ("backend", "precision", "status", "words"),
    [
        ("tensorrt", "auto", UNAVAILABLE, "it runs onnxruntime"),
        ("auto", "int8", UNAVAILABLE, "captk calibrate"),
        ("auto", "fp8", BAD_ARGUMENT, "use one of"),
    ],
)
def test_what_is_named_never_falls_back(library, bundle, backend, precision, status, words):
    with pytest.raises(Failure, match=words) as failure:
        Captioner(library, bundle, backend, precision)
    assert failure.value.status == status


def test_a_thousand_captions_on_threads_are_clean_under_the_sanitizers(sanitized, run, bundle):
    assert run(sanitized / "stress", bundle, 5, ORT_DISABLE_TELEMETRY="0") == "1000\n"


def test_a_program_built_against_an_older_header_works(sanitized, run, naming_bundle, tmp_path):
    images = [shapes.draw(colour, "white").resize((64, 48)) for colour in ("red", "blue")]
    (tmp_path / "in").write_bytes(b"".join(image.tobytes() for image in images))
    info, *rows = [
        line.split("\t") for line in run(sanitized / "old_program", naming_bundle, tmp_path / "in").splitlines()
    ]
    assert info == ["onnxruntime", "fp32", "64", "1"]
    with captk.Captioner.load(naming_bundle, "onnxruntime", "fp32") as python:
        expected = list(python.caption_many(images, beam=2))
    assert [row[0] for row in rows] == [one.text for one in expected]
    assert np.allclose(
        np.array(rows)[:, 1:].astype(float), [(one.score, one.confidence) for one in expected], atol=0.01
    )


def test_the_example_reads_photos_as_saved_and_goes_on_after_bad_ones(example, python, bundle, photos, tmp_path):
    good = [
        tmp_path / name for name in ("turned[1].JPG", "large.jpg", "clear.png", "grey.png", "small.webp", "icc.png")
    ]
    images = [Image.open(photo).convert("RGB") for photo in photos[::12]]
    exif = Image.Exif()
    exif[0x0112] = 6
    images[0].transpose(Image.Transpose.ROTATE_90).save(good[0], exif=exif)
    images[1].resize((2400, 1600)).save(good[1])
    images[2].putalpha(0)
    images[2].save(good[2])
    images[3].convert("L").save(good[3])
    images[4].save(good[4])
    Image.open(next(photo for photo in photos if photo.name.startswith("red"))).save(
        good[5], icc_profile=profile(swap=True)
    )
    bad = [tmp_path / "absent.jpg", tmp_path / "cut.jpg", bundle / "vocabulary.txt"]
    bad[1].write_bytes(good[1].read_bytes()[:9000])
    done = subprocess.run([example, "--precision", "fp32", bundle, *bad, *good], capture_output=True, text=True)
    assert done.stdout.splitlines() == [python.caption(photo).text for photo in good]
    assert all(f"cannot caption {path}: " in done.stderr for path in bad)
    assert done.returncode == 1
    assert subprocess.run([example, bundle], capture_output=True).returncode == 2


def test_only_the_header_is_exported(library, run):
    names = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    functions = ("caption", "caption_frames", "close", "describe", "last_error", "open", "tags", "vector", "version")
    assert names == [f"captk_{name}" for name in functions]


@pytest.mark.parametrize("compiler", [("cc", "-xc", "-std=c99"), ("c++", "-xc++", "-std=c++11")])
def test_pkg_config_builds_a_program(installed, run, tmp_path, compiler):
    source = tmp_path / "main.txt"
    source.write_text("#include <captk.h>\n#include <stdio.h>\nint main(void) { return puts(captk_version()) < 0; }\n")
    flags = run("pkg-config", "--cflags", "--libs", "captk", PKG_CONFIG_PATH=str(installed / "lib" / "pkgconfig"))
    run(*compiler, "-Wall", "-Wpedantic", "-Werror", source, "-o", tmp_path / "main", *flags.split())
    assert run(tmp_path / "main", LD_LIBRARY_PATH=str(installed / "lib")).strip() == captk.__version__
