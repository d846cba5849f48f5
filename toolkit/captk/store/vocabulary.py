"""Whole words, and what the training captions show about where each may stand."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import msgspec
import regex

BOUNDARY = 0  # Starts a caption, ends it, and pads it.
UNKNOWN = 1
CONTROL_TOKENS = ("<end>", "<unk>")

# Marks are part of a word (Arabic and Hindi vowels), and so are inner apostrophes, hyphens and Persian's joiners.
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}]*(?:['\-\u200c\u200d][\p{L}\p{M}\p{N}]+)*")
_COVERAGE = 0.97
_LENGTH_RANGE = (20, 96)


def split_words(caption: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFC", caption).lower().replace("\u2019", "'"))


class Vocabulary(msgspec.Struct, frozen=True, dict=True):
    words: tuple[str, ...]
    dangling: tuple[int, ...]  # Words that people do not end a caption on: "a", "with", "large".
    repeatable: tuple[int, ...]  # Words that people do say twice in a caption: "a", "on", "tennis".
    max_length: int

    @classmethod
    def from_captions(cls, captions: Sequence[Sequence[str]], min_count: int) -> "Vocabulary":
        """Keep words seen `min_count` times, or fewer where a small set would lose over 3% of its text."""
        counts = Counter(word for caption in captions for word in caption)
        while min_count > 1 and sum(n for n in counts.values() if n >= min_count) < _COVERAGE * counts.total():
            min_count -= 1
        kept = sorted((word for word, n in counts.items() if n >= min_count), key=lambda word: (-counts[word], word))
        ends = Counter(caption[-1] for caption in captions)
        repeats = Counter(word for caption in captions for word, n in Counter(caption).items() if n > 1)
        numbered = list(enumerate(kept, len(CONTROL_TOKENS)))
        # TensorRT refuses a scatter with more indices than targets, and the step scatters a history into the words.
        padding = (f"<pad{i}>" for i in range(len(CONTROL_TOKENS) + len(kept), _LENGTH_RANGE[1] + 1))
        usual_length = sorted(map(len, captions))[int(0.99 * len(captions))]
        return cls(
            words=(*CONTROL_TOKENS, *kept, *padding),
            dangling=tuple(i for i, word in numbered if counts[word] >= 10 and ends[word] < 0.015 * counts[word]),
            repeatable=tuple(i for i, word in numbered if repeats[word] >= max(2, 0.02 * counts[word])),
            max_length=min(max(usual_length, _LENGTH_RANGE[0]), _LENGTH_RANGE[1]),
        )

    @property
    def unsayable(self) -> list[int]:
        """The unknown word and any padding. No real word begins with `<`."""
        return [index for index, word in enumerate(self.words) if word.startswith("<") and index != BOUNDARY]

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}

    def encode(self, words: Sequence[str]) -> list[int]:
        """The ids that a decoder is to say. A caption cut at `max_length` gets no end, since it has not ended."""
        ids = [self._ids.get(word, UNKNOWN) for word in words]
        return ids[: self.max_length] if len(ids) > self.max_length else [*ids, BOUNDARY]

    def decode(self, ids: Sequence[int]) -> list[str]:
        return [self.words[index] for index in ids if index != BOUNDARY]
