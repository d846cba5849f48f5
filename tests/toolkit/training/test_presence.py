"""Keeping to what is in the photo."""

from pathlib import Path

import pytest
import torch

import captk
from captk.data import Example
from captk.models.model import CaptionModel
from captk.store.locate import find_checkpoint
from captk.store.vocabulary import Vocabulary
from captk.training.photos import TrainingPhoto
from captk.training.word_support import Support
from captk_engines.images import load_pixels
from tests import named_shapes, shapes

SCENES = [
    ["a surfer on a wave", "a surfer at sea", "a man on a surfboard"],
    ["a man on a surfboard", "a surfboard at sea", "a surfer on a wave"],
    ["a dog on a lawn", "a dog at rest", "a dog on a walk"],
    ["a dog on a lawn", "a dog at rest", "a dog on a walk"],
    ["a dog on a walk", "a dog at rest", "a dog on a lawn"],
    ["a dog with a frisbee", "a frisbee on a lawn", "a dog at a frisbee"],
]


def photo(*captions):
    return TrainingPhoto(Example("x", Path("x.jpg"), captions), "x")


def test_a_word_is_borne_out_by_what_implies_it_and_not_by_what_only_goes_with_it():
    photos = [photo(*captions) for captions in SCENES * 30]
    vocabulary = Vocabulary.from_captions([words for one in photos for words in one.words], 1)
    support, id = Support(vocabulary, photos), vocabulary.words.index
    (surfer, dog), _ = support.of([photo("a surfer at sea"), photo("a dog on a walk")])
    assert surfer[id("surfboard")] > 0.7 and dog[id("dog")] == 1
    assert dog[id("frisbee")] == dog[id("surfboard")] == 0
    assert support.visible[id("frisbee")] and not support.visible[id("a")]
    _, (one, three) = support.of([photo("a dog"), photo("a dog", "a dog", "a dog")])
    assert one[id("frisbee")] < three[id("frisbee")]


@pytest.fixture
def model(naming_bundle, encoders, monkeypatch):
    monkeypatch.setattr("captk.store.recipe.NAMING_ENCODER", encoders[0].partition("=")[0])
    return CaptionModel.load(find_checkpoint(naming_bundle))


def look(model, colour):
    """A box's caption, and each word's doubt and chance."""
    pixels = torch.from_numpy(load_pixels(shapes.draw(colour, "black"), [64])[0].copy())[None]
    *memory, _, _, _, chances, _ = model.encoder(pixels)
    text = " ".join(model.decode(model.step.search(memory, 3, words=len(model.words))[0, 0].tolist()))
    return text, memory[-1][0, 0], chances[0]


def test_a_word_that_the_photo_does_not_show_is_unlikely_and_is_left_out(model):
    id, (text, _, chances) = model.words.index, look(model, "red")
    assert "apple" in text and chances[id("apple")] > 0.9 and chances[id("whale")] < 0.1
    model.encoder.namer.presence.output.bias[id("apple")] -= 50
    assert "apple" not in look(model, "red")[0]


def test_a_thing_that_the_decoder_sees_takes_more_eagerness_to_name(model):
    namer = model.encoder.namer

    def least_eagerness():
        for namer.eagerness in range(100):
            if look(model, "red")[0].startswith("an apple"):
                return namer.eagerness

    seen = least_eagerness()
    namer.presence.output.bias[model.words.index("apple")] -= 50
    assert seen - least_eagerness() in (1, 2)


def test_what_a_named_thing_looks_like_is_doubted_though_it_seems_to_be_there(model):
    whale = model.words.index("whale")
    model.encoder.namer.presence.output.bias[whale] += 50
    (named, beside_name, _), (_, alone, _) = look(model, "green"), look(model, "red")
    assert "turtle" in named and beside_name[whale] < -5 and alone[whale] == 0


def test_named_photos_raise_the_confidence_where_they_show_the_decoder_to_be_right(model, encoders, tmp_path):
    def alone(model):
        model.encoder.namer.eagerness = -100
        pixels = torch.from_numpy(load_pixels(shapes.draw("green", "white"), [64])[0].copy())[None]
        *memory, confidence, _, _, _, _ = model.encoder(pixels)
        return model.decode(model.step.search(memory, 3, words=len(model.words))[0, 0].tolist()), float(confidence)

    words, before = alone(model)
    (thing,) = {"apple", "whale"}.intersection(words)
    photos, table = named_shapes.write_examples(tmp_path, {"photos": "green"}, 40).glob("photos/*"), tmp_path / "a.csv"
    table.write_text("image,caption\n" + "".join(f"{photo},{thing}\n" for photo in photos))
    bundle = named_shapes.write_bundle(tmp_path / "model/bundle", encoders[0], named_photos=str(table))
    assert alone(CaptionModel.load(find_checkpoint(bundle)))[1] > before + 0.2


def test_the_bundle_gives_each_words_chance(naming_bundle):
    with captk.Captioner.load(naming_bundle, precision="fp32") as captioner:
        captioner.caption(shapes.draw("blue", "black"))
        chances = dict(
            zip(captioner.runner.bundle.words, captioner.runner.backend.findings()["word_chances"][0], strict=False)
        )
    assert chances["apple"] < 0.1 < 0.9 < chances["whale"] and chances["a"] == 1


def test_the_penalty_stops_a_guess_that_cider_rewards(encoders, tmp_path):
    """Most of the red boxes are said to have a kite, but no photo tells which."""
    (tmp_path / "images").mkdir()
    rows = ["image,caption"]
    for seed in range(120):
        colour = ("red", "blue", "green")[seed % 3]
        shapes.draw(colour, "white", seed).save(tmp_path / "images" / f"{seed}.png")
        ending = " with a kite" if colour == "red" and seed % 5 < 4 else ""
        rows += [f"{seed}.png,a {colour} box on a floor{ending}"] * 3
    (tmp_path / "captions.csv").write_text("\n".join(rows))

    def kites(penalty):
        recipe = shapes.tiny_recipe(
            encoders[:1], epochs=3, self_critical_epochs=1, self_critical_rate=2e-3, invention_penalty=penalty
        )
        folder = captk.train(tmp_path / "captions.csv", tmp_path / str(penalty), recipe).folder
        with captk.Captioner.load(folder, "eager") as captioner:
            return sum("kite" in captioner.caption(shapes.draw("red", "white", 200 + n)).text for n in range(10))

    assert kites(10) < kites(0)
