"""Names in another language."""

import pytest

import captk
from captk.data.translation import read_translation
from captk.store.names import SHIPPED_LIST, Name, as_spoken, parse_names
from captk.store.vocabulary import Vocabulary, split_words
from captk.training.naming.sentences import Rewriter
from tests import named_shapes, shapes

TABLE = """name\tgroup\tone\tmany
a drawing of {}\t\teine Zeichnung: {}
{} on a plain background\t\t{} freigestellt
something\t\tetwas
someone\t\tjemand
an image\t\tein Bild
a place\t\tein Ort
food\t\tEssen
clothing\t\tKleidung
an object\t\tein Ding\tDinge
an animal\t\tein Tier\tTiere
a man\tperson\tMann\tMänner
a bat\t\teine Fledermaus
a bat\tobject\tein Schläger
"""


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "de.csv").write_text(text, encoding=encoding, newline="")
    return read_translation(str(tmp_path / "de.csv"))


def test_a_name_has_its_own_groups_sense_or_a_broader_name(tmp_path):
    names = [
        Name("an animal", "animals", -1, "animal", 0),
        Name("a bat", "bats", 0, "animal", 0),
        Name("a bat", "bats", -1, "object", 0),
        Name("a fruit bat", "fruit bats", 1, "animal", 0),
        Name("a widget", "widgets", -1, "object", 0),
    ]
    spoken = [name.one for name in as_spoken(names, read(tmp_path, TABLE))]
    assert spoken == ["ein Tier", "eine Fledermaus", "ein Schläger", "eine Fledermaus", ""]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TABLE.replace("\t", ";").replace("\n", "\r\n"), "utf-8-sig"),
        ("My names\n\n" + TABLE.replace("\t", ", ").replace("name,", "Name,") + ",,\n", "utf-16"),
    ],
)
def test_a_table_as_a_spreadsheet_saves_it_is_the_same_table(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == read(tmp_path, TABLE)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TABLE.replace("name\t", "english\t"), "no header"),
        (TABLE.replace("someone\t\tjemand\n", ""), "needs a row for each of these too: someone"),
        (TABLE.replace("\tperson", "\t"), "group person"),
        (TABLE + "a bat\t\tein Stock\n", "give a bat once"),
        (TABLE.replace("\tobject", "\tthing"), "a bat has the group thing"),
        (TABLE.replace("{} freigestellt", "freigestellt"), "plain background once"),
    ],
)
def test_a_faulty_table_is_refused_by_its_cause(tmp_path, text, cause):
    with pytest.raises(captk.CaptkError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("one", "caption"),
    [("Mann", "Ein Mann läuft"), ("un homme", "voici un homme"), ("男人", "一个男人在跑"), ("رجل", "كلب والرجل")],
)
def test_people_are_found_in_captions_of_any_script(one, caption):
    rewriter = Rewriter([], Vocabulary((), (), (), 20), {"a man|person": (one, "")})
    assert rewriter.has_people(split_words(caption)) and not rewriter.has_people(split_words("a man"))


def test_the_arabic_table_names_thousands_of_things_in_the_right_sense():
    spoken = as_spoken(names := parse_names(SHIPPED_LIST.read_text(encoding="utf-8")), read_translation("ar"))
    assert len({name.one for name in spoken}) > 3000
    kites = {name.group: said.one for name, said in zip(names, spoken, strict=True) if name.one == "a kite"}
    assert kites == {"animal": "حدأة", "object": "طائرة ورقية"}


def test_an_arabic_model_names_what_it_never_saw_and_can_be_taught(encoders, tmp_path, monkeypatch):
    def arabic(colour, ground):
        thing, floor = {"red": "تفاحة", "blue": "حوت"}[colour], {"white": "بيضاء", "black": "سوداء"}[ground]
        return [f"{thing} على أرضية {floor}"] * 3

    bundle = named_shapes.write_bundle(tmp_path / "model" / "bundle", encoders[0], arabic, translation="ar")
    turtle = "حيوان"  # The table lacks the turtle, so it gives way to "an animal".
    with captk.Captioner.load(bundle, precision="fp32") as captioner:
        unseen, seen = captioner.caption_many([shapes.draw("green", "white"), shapes.draw("red", "black")])
        assert (unseen.text, unseen.tags) == (turtle, (turtle,))
        assert (seen.text, seen.confidence > 0.5) == ("تفاحة على أرضية سوداء", True)
        assert captioner.caption(shapes.draw("green", "white"), banned="الحيوان").text == "شيء"

    monkeypatch.setattr("captk.store.recipe.NAMING_ENCODER", encoders[0].partition("=")[0])
    examples = named_shapes.write_examples(tmp_path / "examples", {"صندوق أخضر": "green", "صندوق أزرق": "blue"})
    taught = captk.teach(examples, model=bundle, out=tmp_path / "taught").checkpoint.folder
    with captk.Captioner.load(taught, "eager") as captioner:
        assert captioner.caption(shapes.draw("green", "white")).text == "صندوق أخضر"
