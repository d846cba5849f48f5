"""A model learns a language for each colour, and says and scores it from its bundle."""

# ruff: noqa: RUF001

import json

import pytest

import captk
from tests import shapes

WRITTEN_AND_SAID = {
    "red": ("一个红色的箱子在TV前。", "一个红色的箱子在tv前"),
    "green": ("กล่องสีเขียววางอยู่บนพื้น", "กล่องสีเขียววางอยู่บนพื้น"),
    "blue": ("İki kutu Irmakta yavaş yavaş yüzüyor", "iki kutu ırmakta yavaş yavaş yüzüyor"),
    "yellow": ("Irmak kenarında sarı bir kutu", "ırmak kenarında sarı bir kutu"),
}


@pytest.mark.slow
def test_other_languages_train_speak_and_score(tmp_path, photos, encoders, caplog):
    rows = [{"image": str(p), "captions": [WRITTEN_AND_SAID[p.name.split("-")[0]][0]] * 4} for p in photos]
    (data := tmp_path / "captions.json").write_text(json.dumps(rows))
    checkpoint = captk.train(data, tmp_path / "model", shapes.tiny_recipe(encoders, epochs=10))
    assert "CIDEr means little on 3 photos" in caplog.text
    assert checkpoint.record.epochs[-1].bleu4 == pytest.approx(1)
    captioner = captk.Captioner.load(tmp_path / "model")
    first = {photo.name.split("-")[0]: photo for photo in photos}
    assert {colour: captioner.caption(photo).text for colour, photo in first.items()} == {
        colour: said for colour, (_, said) in WRITTEN_AND_SAID.items()
    }
    assert "红" not in captioner.caption(first["red"], banned=["红"]).text
    assert "ırmak" not in captioner.caption(first["yellow"], banned=["Irmak"]).text.split()
    assert captk.evaluate(data, model=tmp_path / "model").scores.cider == pytest.approx(10)
