import math
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from captk.metrics import CiderD, paired_interval, score_captions, tokenize
from captk.metrics.scores import METRICS

CANDIDATES = ["A dog's running on the grass.", "two men (tall) ride bikes", "", "a plate of food, on a table"]
REFERENCES = [
    ["A dog is running on the grass!", "The dog's on green grass.", "a puppy runs"],
    ["Two men ride their bikes down Main St.", "Two tall men ride bikes."],
    ["A black-and-white cat.", "It can't be a cat"],
    ["A plate of food on a wooden table.", 'Food, on a "big" plate; 3.5 eggs'],
]
# What pycocoevalcap 1.2 gives for the captions above.
EXPECTED = [
    0.7478449,
    0.6419464,
    0.5145705,
    0.4401723,
    0.6547996,
    0.5621837,
    0.3917362,
    0.3445453,
    0.6166783,
    2.4337766,
]


@pytest.mark.parametrize(
    ("caption", "words"),
    [
        ("A man (tall) can't, won't; cannot go.", "a man -lrb- tall -rrb- ca n't wo n't can not go"),
        ("It's 5:30 p.m. at St. Mary's", "it 's 5:30 p.m. at st. mary 's"),
        ("$5.99 & 50% off 1,000 b&w AT&T", "$ 5.99 & 50 % off 1,000 b & w at&t"),
        ("“Curly” dog\N{RIGHT SINGLE QUOTATION MARK}s — wow!! … ok?", "curly dog 's wow !! ok"),
        ("six o'clock, the dogs' black/white e-mail -- yes", "six o'clock the dogs black/white e-mail yes"),
        ("a\N{NO-BREAK SPACE}dog\n\truns\0 👨\N{ZERO WIDTH JOINER}🔬", "a dog runs"),
        (unicodedata.normalize("NFD", "Café NAÏVE"), "café naïve"),
        ("قِطٌّ أَسْوَدُ، على الطاولة؟", "قِطٌّ أَسْوَدُ على الطاولة"),
        ("एक बिल्ली मेज़ पर है।", "एक बिल्ली मेज़ पर है"),
        ("猫が2匹、TVの前。", "猫 が 2 匹 tv の 前"),
        ("แมวสีดำ", "แม ว สี ดำ"),
    ],
)
def test_tokens(caption, words):
    assert tokenize(caption) == unicodedata.normalize("NFC", words).split()


def test_scores_are_those_of_pycocoevalcap():
    scores = score_captions(CANDIDATES, REFERENCES)
    assert [getattr(scores, metric) for metric in METRICS] == pytest.approx(EXPECTED, abs=1e-6)
    assert np.mean(scores.cider_per_photo) == pytest.approx(scores.cider)


@pytest.mark.parametrize(
    ("said", "written"),
    [
        (["一只猫在床上", "两个人骑车"], ["一只 猫 在 床 上。", "两个人骑车"]),
        (["แมวนอนบนเตียง", "สุนัขวิ่งเร็ว"], ["แมวนอน บนเตียง", "สุนัขวิ่งเร็ว"]),
        (["iki kedi ve köpek", "\u0131rmak ve bir dere"], ["İki kedi ve köpek", "Irmak ve bir dere"]),
    ],
)
def test_the_right_caption_gets_full_marks_in_any_language(said, written):
    assert score_captions(said, [[caption] for caption in written]).cider == pytest.approx(10)


def test_intervals_are_seeded_and_narrow_with_more_photos():
    few, many = (score_captions(CANDIDATES * copies, REFERENCES * copies) for copies in (5, 80))
    assert few == score_captions(CANDIDATES * 5, REFERENCES * 5)
    assert all(low < getattr(many, metric) < high for metric, (low, high) in many.intervals.items())
    assert np.ptp(few.intervals["rouge_l"]) / np.ptp(many.intervals["rouge_l"]) == pytest.approx(4, rel=0.2)
    assert "20 photos" in few.note
    assert many.note is None


def test_paired_interval_sees_a_small_difference_under_large_shared_noise():
    random = np.random.default_rng(0)
    b, difference = random.normal(0, 10, 400), random.normal(0.5, 1, 400)
    margin = 1.96 * difference.std() / math.sqrt(400)
    expected = (difference.mean() - margin, difference.mean() + margin)
    assert paired_interval(b + difference, b) == pytest.approx(expected, abs=0.015)
    with pytest.raises(ValueError, match="same photos"):
        paired_interval([1.0], [1.0, 2.0])


def test_a_copy_of_the_only_reference_scores_ten():
    assert CiderD([[[1, 2, 3, 4]], [[5, 6]]]).score(0, (1, 2, 3, 4)) == pytest.approx(10)


ids = st.lists(st.integers(0, 5), max_size=8)


@given(st.lists(st.lists(ids, min_size=1, max_size=3), min_size=1, max_size=4), ids)
def test_cider_is_bounded_and_the_same_for_words_and_ids(references, candidate):
    words = [[list(map(str, caption)) for caption in captions] for captions in references]
    score = CiderD(references).score(0, candidate)
    assert 0 <= score <= 10 + 1e-9
    assert score == pytest.approx(CiderD(words).score(0, list(map(str, candidate))))


def test_references_must_pair_with_candidates():
    with pytest.raises(ValueError, match="do not pair"):
        score_captions(["a"], [])
    with pytest.raises(TypeError, match="list of captions"):
        score_captions(["a dog"], ["a dog"])
