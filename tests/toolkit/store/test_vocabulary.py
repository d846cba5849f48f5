import unicodedata

import pytest
import torch

from captk import CaptkError, UsageError
from captk.models.embeddings import word_vectors
from captk.store.vocabulary import BOUNDARY, UNKNOWN, Vocabulary, split_words


@pytest.mark.parametrize(
    ("caption", "words"),
    [
        ("A man's T-shirt, (blue).", ["a", "man's", "t-shirt", "blue"]),
        ("It\u2019s 2 cafe\u0301s", ["it's", "2", "caf\u00e9s"]),
        ("قِطَّة، على الطاولة؟", ["قِطَّة", "على", "الطاولة"]),
        ("एक बिल्ली मेज़ पर।", ["एक", "बिल्ली", "मेज़", "पर"]),
        ("<unk> <end>", ["unk", "end"]),
    ],
)
def test_words_keep_their_letters(caption, words):
    assert split_words(caption) == [unicodedata.normalize("NFC", word) for word in words]


def test_the_rules_come_from_the_captions():
    captions = [split_words("a cat on a mat")] * 50 + [split_words("a dog with a rare cat")]
    vocabulary = Vocabulary.from_captions(captions, min_count=4)
    assert vocabulary.decode(vocabulary.dangling) == ["a", "on"]
    assert vocabulary.decode(vocabulary.repeatable) == ["a"]
    assert vocabulary.encode(["a", "dog"]) == [vocabulary.words.index("a"), UNKNOWN, BOUNDARY]
    assert BOUNDARY not in vocabulary.encode(["a"] * 50)
    assert len(vocabulary.words) - len(vocabulary.unsayable) == 5


def test_a_caption_may_be_cut_after_a_noun_even_one_that_ends_none():
    texts = ["a man on a mat", "a cat on a red mat", "a mat on a cat", "a cat by a mat", "a man by a bunch of cat"]
    vocabulary = Vocabulary.from_captions([split_words(text) for text in texts] * 20, min_count=1)
    assert "man" in vocabulary.decode(vocabulary.dangling)
    assert set(vocabulary.decode(vocabulary.closing)) == {"man", "cat", "mat"}


def test_a_small_set_keeps_its_rare_words():
    assert "zebra" in Vocabulary.from_captions([["a", "zebra"], ["a", "cow"]], min_count=4).words


@pytest.mark.parametrize("head", ["", "\ufeff", "3 2\n"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_vector_files_as_people_have_them(tmp_path, head, newline):
    path = tmp_path / "vectors.txt"
    path.write_bytes((head + "Cat 1 0\n\ndog -1 0 \ncow 0 3\n").replace("\n", newline).encode())
    table = word_vectors(str(path), ["cat", "dog", "cow", "<unk>"], 0)
    assert torch.allclose(table[:3] / table[0, 0], torch.tensor([[1.0, -1], [-1, -1], [0, 2]]))


def test_real_glove_puts_like_words_together(data):
    words = ["man", "woman", "oil", "dollars"]
    table = word_vectors(str(next((data / "glove").glob("*.txt"))), words, 0)
    nearest = torch.cosine_similarity(table[:1], table[1:]).argmax()
    assert table.shape == (4, 50)
    assert words[1 + nearest] == "woman"


def test_bad_embeddings_are_named(tmp_path):
    (tmp_path / "bad.txt").write_text("cat 1 2\ndog 1 x\n")
    with pytest.raises(CaptkError, match=r"bad\.txt is not"):
        word_vectors(str(tmp_path / "bad.txt"), ["cat", "dog"], 0)
    with pytest.raises(UsageError, match="use bert"):
        word_vectors("brt", ["cat"], 0)


def test_further_captions_add_words_and_loosen_rules_but_move_no_id():
    first = Vocabulary.from_captions([["a", "large", "dog"]] * 10, 1)
    both = first.extended([["wee", "dog", "dog", "at", "large"]] * 10 + [["a", "dog", "sits"] * 8], 1)

    def spelt(ids):
        return {both.words[id] for id in ids}

    assert both.words[: len(first.words)] == first.words
    assert set(both.words[len(first.words) :]) == {"wee", "at", "sits"}
    assert spelt(first.dangling) == {"a", "large"} and spelt(both.dangling) == {"a", "wee", "at"}
    assert spelt(both.doubling) == spelt(both.repeatable) == {"dog"}
    assert both.max_length == 24
