"""The shipped models, on their real encoders."""

import json
import os

import numpy as np
import pytest

import captk
from captk.store.checkpoint import CALIBRATION, Checkpoint
from captk.store.locate import SAMPLES, SHIPPED, SHIPPED_NAMES
from captk_calibration.record import read_calibration
from captk_engines.decoding.search_options import SearchOptions

ENGLISH = ("default", "fast")


@pytest.mark.parametrize("name", SHIPPED_NAMES)
def test_each_is_small_calibrated_and_made_by_its_recipe(name):
    assert sum(path.stat().st_size for path in (SHIPPED / name).iterdir()) < 25e6
    assert Checkpoint.open(SHIPPED / name).record.recipe == captk.load_recipe(name)
    checks = read_calibration(SHIPPED / name / CALIBRATION).checks["int8-cpu"]
    assert all(check.passed for check in checks)
    assert max(check.photos for check in checks) == 1000


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.parametrize("name", ENGLISH)
def test_each_captions_the_samples_in_int8(name):
    """INT8 shows that the shipped calibration still fits what today's libraries export."""
    captioner = captk.Captioner.load(name)
    cat, coffee = captioner.caption_many(SAMPLES)
    assert captioner.precision == "int8"
    assert "cat" in cat.text.split()
    assert {"coffee", "espresso"} & {*coffee.text.split()}
    assert min(cat.confidence, coffee.confidence) > (0.5 if name == "default" else 0.3)  # fast's covers every word.
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    assert [one.text for one in captioner.caption_many([noise * 0, noise])] == ["a blank image", "random noise"]


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.parametrize("name", ENGLISH)
def test_each_names_things_that_coco_lacks(name, data):
    captioner = captk.Captioner.load(name)
    for thing in ("ibis", "joshua tree", "windsor chair"):
        photos = sorted((data / "classes" / thing.replace(" ", "_")).iterdir())[:12]
        assert sum(thing in caption.text for caption in captioner.caption_many(photos)) >= 7, thing


@pytest.mark.hub
@pytest.mark.slow
def test_fast_gives_a_colour_unless_it_is_banned(data):
    captioner, photo = captk.Captioner.load("fast"), min((data / "classes/windsor_chair").iterdir())
    assert captioner.caption(photo).text.startswith("a black windsor chair")
    assert captioner.caption(photo, banned="black").text.startswith("a windsor chair")


@pytest.mark.hub
@pytest.mark.slow
def test_arabic_names_the_samples_in_int8():
    with captk.Captioner.load("arabic") as captioner:
        cat, coffee = captioner.caption_many(SAMPLES)
        assert captioner.precision == "int8"
    assert "قطة" in cat.text and "قهوة" in coffee.text


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.parametrize("beam", [1, 3])
def test_a_tight_limit_gives_a_shorter_caption_and_not_a_broken_one(beam, data):
    captions = json.loads((data / "coco/val.json").read_text())
    tennis = {row["image_id"] for row in captions["annotations"] if "swinging a tennis" in row["caption"]}
    photos = [data / "coco/images" / image["file_name"] for image in captions["images"] if image["id"] in tennis]
    said = [caption.text for caption in captk.Captioner.load("fast").caption_many(photos, beam, max_length=5)]
    assert len(said) == 3
    endings = ("man", "girl", "player", "racket", "ball", "court", "playing tennis")
    assert all(text.endswith(tuple(f" {ending}" for ending in endings)) for text in said), said


@pytest.mark.hub
@pytest.mark.slow
def test_fp32_graphs_say_the_same_words_as_pytorch_on_real_photos(data):
    """Greedy and beam, alone and in batches. CAPTK_TEST_MODEL=default takes twice as long."""
    model = os.environ.get("CAPTK_TEST_MODEL", "fast")
    names = [image["file_name"] for image in json.loads((data / "coco/val.json").read_text())["images"][:48]]

    def captions(backend, batch):
        captioner, said = captk.Captioner.load(model, backend, "fp32"), {1: [], 3: []}
        runner = captioner.runner
        for start in range(0, len(names), batch):
            runner.encode([captioner.load_pixels(data / "coco/images" / name) for name in names[start : start + batch]])
            for beam, texts in said.items():
                texts += [caption.text for caption in runner.read(runner.search(SearchOptions(beam)), 1)]
        return said

    expected = captions("eager", 8)
    assert len(set(expected[3])) > 36
    for backend in ("openvino", "onnxruntime"):
        for batch in (1, 8):
            assert captions(backend, batch) == expected, (backend, batch)
