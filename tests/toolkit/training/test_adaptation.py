"""Adapters, on a tiny SigLIP whose own size is 96 pixels."""

import json
import shutil

import numpy as np
import pytest
import torch

import captk
from captk.models.encoders import load_encoder
from captk.models.model import CaptionModel
from captk.training.adaptation import run as adaptation
from captk.training.resume import Progress
from captk_engines.images import load_pixels
from tests import shapes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return shapes.write_siglip(tmp_path_factory.mktemp("siglip"), layers=3)


@pytest.fixture(scope="module")
def recipe(siglip):
    settings = {"adapt_steps": 120, "adapt_layers": 2, "adapt_rank": 4, "adapt_batch": 8, "adapt_rate": 1e-2}
    return captk.load_recipe(shapes.tiny_recipe([f"{siglip}@48"]), **settings)


@pytest.fixture(scope="module")
def adapted(recipe, dataset, tmp_path_factory):
    return captk.train(dataset, tmp_path_factory.mktemp("adapted") / "model", recipe)


def unseen_vectors(encoder):
    photos = [shapes.draw(colour, ground, 500) for colour in shapes.COLOURS for ground in shapes.GROUNDS]
    return encoder(torch.from_numpy(np.stack([load_pixels(photo, [encoder.size])[0] for photo in photos])))[0]


def test_the_small_encoder_learns_the_full_ones_vectors(adapted, siglip):
    student = CaptionModel.load(adapted).encoder.encoders[0]
    wanted = unseen_vectors(load_encoder(siglip))
    before, after = (
        1 - torch.cosine_similarity(unseen_vectors(encoder), wanted).mean()
        for encoder in (load_encoder(f"{siglip}@48"), student)
    )
    assert after < before / 2
    assert len(student.model.encoder.layers) == 2
    assert {path.name for path in adapted.folder.glob("*.safetensors")} == {
        "adapter.safetensors",
        "decoder.safetensors",
    }


def test_it_is_merged_into_the_bundle(adapted):
    with captk.Captioner.load(adapted.folder, precision="fp32") as captioner:
        assert captioner.caption(shapes.draw("red", "white", 500)).text == "a red box on a white floor"


def test_another_recipe_and_a_fine_tuned_model_take_it_over(adapted, siglip, dataset, tmp_path):
    recipe = captk.load_recipe(shapes.tiny_recipe([f"{siglip}@48"]), adapter=str(adapted.folder), epochs=1)
    for made in (
        captk.train(dataset, tmp_path / "other", recipe),
        captk.fine_tune(dataset, tmp_path / "tuned", adapted.folder, epochs=1),
    ):
        assert made.adapter() == adapted.adapter()
        assert CaptionModel.load(made).encoder.encoders[0].fingerprint == adapted.record.fingerprints[0]
    assert captk.load_recipe(recipe, encoders=[f"{siglip}@64"]).adapter == ""


def test_a_killed_run_ends_with_the_same_adapter(adapted, recipe, dataset, tmp_path, monkeypatch):
    record, draws = Progress.record, []

    def record_and_die(*given):
        record(*given)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Progress, "record", record_and_die)
        captk.train(dataset, tmp_path / "model", recipe)
    loss = adaptation.distillation_loss
    monkeypatch.setattr(adaptation, "distillation_loss", lambda *given: draws.append(1) or loss(*given))
    assert captk.train(dataset, tmp_path / "model", recipe).adapter() == adapted.adapter()
    assert len(draws) == 20


def test_further_photos_need_no_captions_and_held_out_ones_stay_out(recipe, dataset, photos, tmp_path, monkeypatch):
    more = shutil.copytree(photos[0].parent, tmp_path / "more")
    shapes.draw("red", "white", 777).save(more / "new.png")
    (more / "broken.jpg").write_bytes(b"no photo")
    seen, views = [], adaptation.Views
    monkeypatch.setattr(adaptation, "Views", lambda *given: seen.append(views(*given)) or seen[0])
    recipe = captk.load_recipe(recipe, adapt_photos=str(more), adapt_steps=10, epochs=1)
    captk.train(dataset, tmp_path / "model", recipe)
    trained, held_out = captk.data.read_dataset(dataset).for_training(recipe.seed)
    assert held_out and len(seen[0]) == len({example.photo.read_bytes() for example in trained}) + 1


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"adapt_layers": 4}, "adapt_layers is 4, but .* has 3"),
        ({"grey": True}, "needs colour"),
        ({"adapt_photos": ["nowhere"]}, "nowhere"),
    ],
)
def test_a_wrong_setting_is_refused(recipe, dataset, tmp_path, changes, words):
    with pytest.raises(captk.CaptkError, match=words):
        captk.train(dataset, tmp_path / "model", captk.load_recipe(recipe, **changes))


def test_an_adapter_that_does_not_fit_is_refused(adapted, siglip, checkpoint, encoders, dataset, tmp_path):
    for encoder, source, words in (
        (f"{siglip}@64", adapted.folder, "is for .*@48"),
        (f"{siglip}@48", checkpoint, "has no adapter"),
        (encoders[0], adapted.folder, "only SigLIP can be adapted"),
    ):
        with pytest.raises(captk.CaptkError, match=words):
            captk.train(dataset, tmp_path / "model", shapes.tiny_recipe([encoder], adapter=str(source)))


def test_a_damaged_adapter_is_named(adapted, tmp_path):
    folder = shutil.copytree(adapted.folder, tmp_path / "model")
    (folder / "adapter.safetensors").write_bytes(adapted.adapter()[:-1])
    with pytest.raises(captk.CaptkError, match=r"adapter\.safetensors is missing or damaged"):
        captk.export(folder)
    assert json.loads((folder / "checkpoint.json").read_text())["format"] == 3  # Which an older captk refuses.
