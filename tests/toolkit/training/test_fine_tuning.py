import json
import shutil

import msgspec
import pytest
import torch
from typer.testing import CliRunner

import captk
from captk.cli import build_app
from captk.data import Dataset, Example
from captk.models.model import CaptionModel
from captk.models.naming import familiar
from captk.store.checkpoint import Checkpoint
from captk.store.locate import SHIPPED
from captk.training.splits import Division
from captk.training.tuning import rehearsal
from captk.training.tuning.run import _calibration_of
from captk_calibration.record import Calibration, read_calibration
from captk_engines.images import load_pixels
from tests import shapes
from tests.named_shapes import write_examples


@pytest.fixture(autouse=True)
def few_made_up_scenes(monkeypatch):
    monkeypatch.setattr(rehearsal, "_ROUNDS", 2)


def write_set(folder, colour, caption, photos=24):
    (folder / "images").mkdir(parents=True)
    rows = []
    for number, ground in zip(range(photos), list(shapes.GROUNDS) * photos, strict=False):
        shapes.draw(colour, ground, 500 + number).save(folder / "images" / f"{number}.png")
        rows.append({"file_name": f"{number}.png", "caption": caption.format(ground)})
    (folder / "captions.json").write_text(json.dumps(rows))
    return folder / "captions.json"


def say(checkpoint, *colours):
    model = CaptionModel.load(checkpoint)
    photos = [load_pixels(shapes.draw(colour, "white", 999), model.encoder.sizes) for colour in colours]
    outputs = model.encoder(*(torch.stack([torch.tensor(own) for own in size]) for size in zip(*photos, strict=True)))
    memory = outputs[: len(outputs) - len(model.encoder.finding_names)]
    return [" ".join(model.decode(ids)) for ids in model.step.search(memory, 3, words=len(model.words))[:, 0].tolist()]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.slow
def test_new_words_of_two_data_sets_are_learnt_and_the_rest_is_kept(checkpoint, tmp_path):
    red = write_set(tmp_path / "red", "red", "a ruby on a {} floor")
    green = write_set(tmp_path / "green", "green", "a jade on a {} floor")
    before = contents(checkpoint)
    arguments = ["train", red, green, "--from", checkpoint, "--out", tmp_path / "out", "--epochs", 10]
    result = CliRunner().invoke(build_app(), list(map(str, arguments)))
    assert result.exit_code == 0, repr(result.exception)
    tuned = Checkpoint.open(tmp_path / "out")
    ruby, jade, blue = say(tuned, "red", "green", "blue")
    assert (ruby, jade) == ("a ruby on a white floor", "a jade on a white floor")
    assert "blue box" in blue
    assert tuned.record.start.cider_after > tuned.record.start.cider_before
    assert contents(checkpoint) == before


@pytest.mark.slow
def test_the_datas_word_replaces_a_listed_name_and_other_names_stay(naming_bundle, encoders, tmp_path, monkeypatch):
    """Teaching comes before and after, and each keeps what the other did."""
    monkeypatch.setattr("captk.store.recipe.NAMING_ENCODER", encoders[0].partition("=")[0])
    monkeypatch.setattr(familiar, "_ALIKE", 0.93)  # To the tiny encoder, green is much like yellow.
    first = captk.teach(write_examples(tmp_path / "a", {"Rex": "blue"}), model=naming_bundle, out=tmp_path / "first")
    assert say(first.checkpoint, "yellow") == ["a chart"]
    data = write_set(tmp_path / "data", "yellow", "a big lemon lying on a {} floor")
    tuned = captk.fine_tune(data, tmp_path / "tuned", first.checkpoint.folder, epochs=10)
    lemon, turtle, rex, apple = say(tuned, "yellow", "green", "blue", "red")
    assert "lemon" in lemon and "lemon" not in apple
    assert turtle.startswith("a green sea turtle") and rex.startswith("Rex")
    last = captk.teach(write_examples(tmp_path / "b", {"Bo": "green"}), model=tuned.folder, out=tmp_path / "last")
    lemon, bo, rex = say(last.checkpoint, "yellow", "green", "blue")
    assert "lemon" in lemon and bo.startswith("Bo") and rex.startswith("Rex")


@pytest.mark.slow
def test_a_killed_run_from_a_released_checkpoint_resumes_to_the_same_weights(stored, tmp_path, killed_after_each_epoch):
    data, start = write_set(tmp_path / "data", "red", "a ruby on a {} floor", 8), stored / "checkpoint"
    whole = captk.fine_tune(data, tmp_path / "whole", start, epochs=2)
    with killed_after_each_epoch():
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                captk.fine_tune(data, tmp_path / "killed", start, epochs=2)
    with pytest.raises(captk.CaptkError, match="unfinished run with other settings"):
        captk.fine_tune(data, tmp_path / "killed", whole.folder, epochs=2)
    resumed = captk.fine_tune(data, tmp_path / "killed", start, epochs=2)
    assert resumed.record.weights_sha256 == whole.record.weights_sha256
    assert captk.export(whole.folder).manifest.variant("int8-cpu").trusted("onnxruntime")


def test_the_ranges_and_failures_carry_over_but_no_pass(tmp_path):
    start = shutil.copytree(SHIPPED / "fast", tmp_path / "start")
    first = read_calibration(start / "calibration.json")
    failed = (msgspec.structs.replace(first.checks["fp16"][0], passed=False),)
    (start / "calibration.json").write_bytes(
        msgspec.json.encode(msgspec.structs.replace(first, checks=first.checks | {"fp16": failed}))
    )
    carried = msgspec.json.decode(_calibration_of(start, Checkpoint.open(start)), type=Calibration)
    assert carried == msgspec.structs.replace(first, checks={"fp16": failed})


def test_the_starting_model_is_refused_as_out_by_any_name(dataset, checkpoint, tmp_path):
    start = shutil.copytree(checkpoint, tmp_path / "start")
    (tmp_path / "link").symlink_to(start)
    for out in (start, tmp_path / "link", start / "nowhere" / ".."):
        with pytest.raises(captk.CaptkError, match="never changed"):
            captk.fine_tune(dataset, out, start, overwrite=True)
    assert contents(start) == contents(checkpoint)


def test_what_cannot_be_fine_tuned_gets_a_line(dataset, checkpoint, stored, tmp_path):
    with pytest.raises(captk.CaptkError, match="another language"):
        captk.fine_tune(write_set(tmp_path / "de", "red", "eine rote Kiste", 4), tmp_path / "out", checkpoint)
    with pytest.raises(captk.CaptkError, match="too few photos"):
        captk.fine_tune(write_set(tmp_path / "one", "red", "a red box", 1), tmp_path / "out", checkpoint)
    shutil.rmtree(stored / "checkpoint")
    with pytest.raises(captk.CaptkError, match="only a checkpoint can be fine-tuned"):
        captk.fine_tune(dataset, tmp_path / "out", stored / "bundle")
    result = CliRunner().invoke(build_app(), ["train", str(dataset), "--from", "fast", "--out", "x", "--colour"])
    assert isinstance(result.exception, captk.UsageError) and "--colour" in str(result.exception)


def test_no_data_set_trains_on_what_another_holds_out_or_tests_on(photos):
    def data_set(*splits):
        return Dataset(tuple(Example(str(n), photos[n], ("a box",), split) for n, split in enumerate(splits)))

    sets = [data_set("train", "train", "train", "train", "val"), data_set("train", "val", "test", "train")]
    division = Division.of(sets, seed=0)
    assert sorted(photo.example.id for photo in division.photos) == ["0", "3"]
    assert sorted(photo.example.id for photo in division.held_out) == ["1", "4"]
    assert division.identity() == Division.of(sets[::-1], seed=0).identity()


def test_a_word_for_a_thing_is_kept_to_photos_like_its_own_and_wording_is_not(monkeypatch):
    monkeypatch.setattr(familiar, "_MOST_PHOTOS", 4)
    kinds = torch.eye(5)
    earlier = familiar.with_familiar({}, kinds[[0, 0]], {1: [0, 1]})
    vectors = familiar.with_familiar(earlier, kinds[[1] * 20 + [2, 3]], {2: range(20), 3: [0, 20, 21]})
    alike, barred = familiar.Familiar.among(vectors, words=4)(kinds)
    assert alike[:, 0].tolist() == [True, True, True, True, False]
    assert barred.tolist() == [[0, 0, 0, 0]] * 4 + [[0, 1, 1, 0]]
