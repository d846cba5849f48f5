import pytest

from captk import CaptkError, UsageError, load_recipe
from captk.store.recipe import RECIPES


@pytest.mark.parametrize("name", [path.stem for path in RECIPES.glob("*.toml")])
def test_shipped_recipes_load(name):
    assert load_recipe(name).encoders


def test_the_paper_recipe_is_the_papers():
    paper = load_recipe("paper")
    assert (paper.encoders, paper.embedding, paper.decoder) == (("swin-l", "pvt-b5"), "tacl", "merge")
    assert (paper.learning_rate, paper.batch, paper.dropout, paper.epochs, paper.width) == (4e-4, 16, 0.5, 30, 256)


@pytest.mark.parametrize(
    "text",
    [
        'encoders = ["swin-t"]\ndecoder = "merge"\nlearning_rate = 0.01\n',
        '\ufeffENCODERS = "swin-t"\r\n\r\nDecoder = "Merge"\r\nlearning-rate = "0.01"',
    ],
)
def test_a_recipe_as_people_write_it(tmp_path, text):
    (tmp_path / "r.toml").write_bytes(text.encode())
    assert load_recipe(tmp_path / "r.toml") == load_recipe(encoders=["swin-t"], decoder="merge", learning_rate=0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", "closest is epochs"),
        ("width = 100", "multiple of 64"),
        ("epochs 3", "line 1"),
        ("Seed=1\nseed=2", "twice"),
    ],
)
def test_a_wrong_recipe_names_its_fault(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(CaptkError, match=message):
        load_recipe(tmp_path / "r.toml")


def test_a_wrong_option_is_a_usage_error():
    with pytest.raises(UsageError, match="merge or attend"):
        load_recipe(decoder="gru")
