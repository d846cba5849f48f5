"""Names, from the list to a caption's words."""

import dataclasses
import json
import shutil

import pytest
import torch

import captk
from captk.models.naming.colours import Colours
from captk.models.naming.phrases import Phrases
from captk.models.naming.slot import NO_NAME
from captk.models.naming.tags import Tagger
from captk.models.naming.voter import SCALE, Voter
from captk.store.names import COLOURS, MOST_WORDS, RIVAL_COLOURS, SHIPPED_LIST, Name, lineage, parse_names
from captk.store.vocabulary import Vocabulary
from captk.training.naming.sentences import Rewriter
from captk_calibration.compare import Outputs, collect, judge
from captk_engines.routing.probe import probe_photos
from tests import shapes

TURTLE = shapes.draw("green", "white")
TREE = [
    Name("a lizard", "lizards", -1, "animal", 0),
    Name("a gecko", "geckos", 0, "animal", 0),
    Name("an iguana", "iguanas", 0, "animal", 0),
    Name("a skink", "skinks", 0, "animal", 0),
    Name("sushi", "", -1, "food", 0),
    Name("a hot dog", "hot dogs", -1, "food", 0),
]


@pytest.fixture(scope="module", params=["openvino", "onnxruntime"])
def captioner(request, naming_bundle):
    with captk.Captioner.load(naming_bundle, request.param, "fp32") as captioner:
        yield captioner


def test_a_thing_that_training_never_showed_is_named_in_a_learnt_sentence(captioner):
    caption = captioner.caption(TURTLE, n_best=3)
    assert caption.text.startswith("a green sea turtle lying on a")
    assert 0.5 < caption.confidence <= 1
    assert all("a green sea turtle" in other.text and "tusk" not in other.text for other in caption.alternatives)


def test_a_sure_name_is_a_tag_with_the_broader_ones_after_it(captioner):
    tags = [caption.tags for caption in captioner.caption_many([TURTLE, shapes.draw("red", "black")])]
    assert tags == [("green sea turtle", "animal"), ("apple",)]


def test_tags_are_the_sure_names_surest_first_and_each_once():
    tagger = Tagger(TREE)
    ids = tagger(torch.tensor([[1, 4, 2, 5]]), torch.tensor([[2.0, 3.0, 4.0, 1.0]]))[0].tolist()
    assert [tagger.words[id] for id in ids if id] == ["iguana", "lizard", "sushi", "gecko"]


def test_a_caption_brings_its_own_photos_unit_vector_and_stays_plain_data(captioner):
    first, second = captioner.caption_many([TURTLE, shapes.draw("red", "black")])
    assert first.vector @ captioner.caption(TURTLE).vector == pytest.approx(1, abs=1e-4)
    assert first.vector @ second.vector < 0.99
    assert json.loads(json.dumps(dataclasses.asdict(first)))["text"] == first.text


def test_a_familiar_thing_keeps_the_decoders_own_caption(captioner):
    assert captioner.caption(shapes.draw("red", "black")).text == "a big apple lying on a black floor"


def test_what_is_no_photo_is_only_called_what_it_is(captioner):
    caption = captioner.caption(shapes.draw("yellow", "white"), n_best=3)
    assert (caption.text, caption.alternatives) == ("a chart", ())


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ({"banned": "Sea"}, "an animal lying"),
        ({"banned": ["turtle", "animal"]}, "something lying"),
        ({"max_length": 4}, "a green sea turtle"),
        ({"max_length": 3}, "an animal"),
        ({"max_length": 1}, "something"),
    ],
)
@pytest.mark.parametrize("beam", [1, 3])
def test_a_name_that_is_banned_or_too_long_gives_way_to_a_broader_one(captioner, options, start, beam):
    text = captioner.caption(TURTLE, beam, **options).text
    assert text.startswith(start)
    assert len(text.split()) <= options.get("max_length", 20)


def test_a_minimum_length_holds_for_a_fixed_phrase(captioner):
    assert len(captioner.caption(shapes.draw("yellow", "white"), min_length=5).text.split()) >= 5


def test_a_batch_gives_each_photo_its_own_name_and_confidence(captioner):
    photos = [shapes.draw(colour, "black") for colour in shapes.COLOURS]
    alone = [(one.text, pytest.approx(one.confidence, abs=1e-4)) for one in map(captioner.caption, photos)]
    assert [(one.text, one.confidence) for one in captioner.caption_many(photos)] == alone


def test_fp16_keeps_the_names_and_a_comparison_fails_on_other_names_or_confidences(naming_bundle, photos, tmp_path):
    from captk_calibration.variants import ensure_gpu_variant

    folder = ensure_gpu_variant(shutil.copytree(naming_bundle, tmp_path / "bundle"), "fp16")[0].folder
    (row,) = captk.verify(photos[:32], folder, precision="fp16").comparisons[-1:]
    assert (row.check.passed, row.check.same_name) == (True, 1)

    with captk.Captioner.load(folder, "onnxruntime", "fp32") as captioner:
        own = collect(captioner.runner, probe_photos(captioner.runner.bundle) * 16)
        assert judge(captioner.runner, own, own).passed
        for names, shift in ((["an emu"] * 32, 0), (own.names, 0.2)):
            other = Outputs(own.features, own.captions, names, [value + shift for value in own.confidences])
            assert not judge(captioner.runner, own, other).passed


def vote(logits, people=-9.0):
    eye = torch.eye(len(TREE))
    tensors = {
        "levels": eye,
        "scales": torch.tensor(1 / 105),
        "basis": eye,
        "centre": eye[0] * 0,
        "styles": eye[:2] * 0,
    }
    return TREE[Voter(TREE, tensors)(torch.tensor([logits]), torch.tensor([[people]])).row].one


def test_votes_that_are_split_between_kinds_go_to_the_broader_name():
    assert vote([0.0, 9, 0, 0, 0, 0]) == "a gecko"
    assert vote([0.0, 9, 9, 9, 9.2, 0]) == "a lizard"


def test_no_animal_is_named_where_there_are_people():
    assert vote([0.0, 25, 0, 0, 1, 0], people=3.0) == "sushi"


@pytest.mark.parametrize(
    ("row", "several", "style", "expected"),
    [
        (2, False, 0, ["an iguana", "a lizard", "something"]),
        (2, True, 1, ["a drawing of iguanas", "a drawing of lizards", "something"]),
        (4, True, 2, ["sushi on a plain background", "food on a plain background", "something"]),
    ],
)
def test_phrases_have_their_article_number_and_style(row, several, style, expected):
    phrases = Phrases(TREE, 9, {})
    given = torch.tensor([row]), torch.tensor([[several]]), torch.tensor([[style]], dtype=torch.int32)
    ids, lengths = phrases(*given, torch.tensor([[True]]))
    said = [" ".join(phrases.words[id - 10] for id in own[:n]) for own, (n,) in zip(ids[0], lengths[0], strict=True)]
    assert said == expected
    assert (phrases(*given, torch.tensor([[False]]))[1] == NO_NAME).all()


@pytest.mark.parametrize(
    ("name", "logits", "expected"),
    [
        (Name("an umbrella", "umbrellas", -1, "object", 0), {"red": 5, "pink": 2}, "a red umbrella"),
        (Name("a van", "vans", -1, "vehicle", 0), {"orange": 3}, "an orange van"),
        (Name("a van", "vans", -1, "vehicle", 0), {"red": 5, "pink": 4}, None),
        (Name("a van", "vans", -1, "vehicle", 0), {"yellow": 5, "gold": 9}, None),
        (Name("a red carpet", "", -1, "object", 0), {"red": 5}, None),
        (Name("scissors", "", -1, "object", 0), {"red": 5}, None),
        (Name("a panda", "pandas", -1, "animal", 0), {"red": 5}, None),
    ],
)
def test_a_made_thing_gets_its_colour_only_where_that_is_plain(name, logits, expected):
    every, words = (*COLOURS, *RIVAL_COLOURS), name.one.split()
    colours = Colours(torch.eye(len(every)) / SCALE, [name], len(words))
    seen = torch.tensor([[float(logits.get(colour, 0)) for colour in every]])
    phrase, length = torch.arange(len(words))[None], torch.tensor([[len(words)]])
    ids, lengths = colours(seen, torch.tensor([0]), torch.tensor([[True]]), phrase, length)
    said = " ".join([*words, *colours.words][id] for id in ids[0, 0, : lengths.item()])
    assert (None if lengths.item() == NO_NAME else said) == expected


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a black and white gecko is sitting on a rock", "<name> sitting on a rock"),
        ("a couple of geckos on a rock next to an iguana", "<name> on a rock"),
        ("a man is eating a hotdog", "a man eating <name>"),
        ("a gecko with its tail", None),
        ("a gecko sits on a rock", None),
        ("a rock with a gecko", None),
    ],
)
def test_captions_are_rewritten_round_the_slot_without_other_things(caption, expected):
    words = caption.split()
    rewriter = Rewriter(TREE, Vocabulary(("<end>", "<unk>", *words), (), (), 20), {})
    assert rewriter.rewrite(words, next(rewriter.mentions(words))) == (expected and expected.split())


def test_the_shipped_list_is_wide_well_formed_and_says_nothing_about_a_person():
    names = parse_names(SHIPPED_LIST.read_text(encoding="utf-8"))
    phrases = {name.one for name in names}
    assert len(phrases) > 8000
    assert {"an emu", "a ukulele", "an hourglass", "scissors", "sushi"} <= phrases
    assert all(len(text.split()) <= MOST_WORDS and text == text.lower() for name in names for text in name[:2])
    assert all(names[lineage(names, row)[-1]].parent == -1 for row in range(len(names)))
    assert {name.one for name in names if name.group == "person"} == {"a person"}
    words = {word for phrase in phrases for word in phrase.split()}
    assert not words & {"hijab", "yarmulke", "turban", "prosthesis", "gypsy", "squaw", "blackface", "jew's", "bra"}


def test_names_need_siglip_and_attend():
    for changes in ({"encoders": ["dinov2-s"]}, {"decoder": "merge"}, {"grey": True}):
        with pytest.raises(captk.UsageError, match="names need siglip-b"):
            captk.load_recipe("quick", names=True, **changes)
        assert not captk.load_recipe("fast", **changes).names
    assert captk.load_recipe("fast", epochs=2).names
