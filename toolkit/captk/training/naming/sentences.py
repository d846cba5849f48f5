"""Training captions rewritten round the slot: "a tall giraffe in a field by a zebra" becomes "<name> in a field"."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from captk.store.names import MOST_WORDS, Name, Translation, translated
from captk.store.vocabulary import Vocabulary
from captk.training.naming import english
from captk_engines.bundles.manifest import SLOT
from captk_engines.decoding.arabic import fold_arabic, with_clitics
from captk_engines.decoding.words import UNSPACED, fold_case

_LEAST_WORDS = 2  # Beside the slot, in a caption that has been cut short.


class Mention(NamedTuple):
    rows: tuple[int, ...]  # The names that are spelt so.
    start: int
    end: int
    several: bool


class Rewriter:
    def __init__(self, names: Sequence[Name], vocabulary: Vocabulary, translation: Translation) -> None:
        spelt: dict[tuple[str, bool], list[int]] = {}
        for row, name in enumerate(names):
            if name.group not in ("person", "picture"):
                own = translated(name, translation)
                for text, several in {own.many: True, own.word: False}.items():
                    for spelling in _spellings(text):
                        spelt.setdefault((spelling, several), []).append(row)
        people = [text for key, own in translation.items() if key.endswith("|person") for text in own]
        self._people = {spelling for text in people for spelling in _spellings(text)} or english.PEOPLE
        self._people_lengths = range(1, MOST_WORDS if translation else 2)
        self._spelt = {key: tuple(rows) for key, rows in spelt.items() if key[0]}
        heads = {text.split()[-1] for name in names for text in (name.one, name.many) if text}
        self.things = (heads | english.LEFTOVERS) - english.SETTINGS - english.PEOPLE
        self._known = set(vocabulary.words) - self.things
        self._dangling = {vocabulary.words[id] for id in vocabulary.dangling} | english.OPEN_ENDS

    def mentions(self, words: Sequence[str]) -> Iterator[Mention]:
        """Each name in a caption, the longest spelling first."""
        start = 0
        while start < len(words):
            spans = (
                Mention(rows, start, end, several)
                for end in range(min(len(words), start + MOST_WORDS - 1), start, -1)
                for several in (False, True)
                if (rows := self._spelt.get((_joined(words[start:end]), several)))
                and (end - start == 1 or words[start] not in english.DETERMINERS | english.LINKS)
            )
            mention = next(spans, None)
            if mention:
                yield mention
            start = mention.end if mention else start + 1

    def has_people(self, words: Sequence[str]) -> bool:
        spans = (words[start : start + length] for start in range(len(words)) for length in self._people_lengths)
        return not self._people.isdisjoint(map(_joined, spans))

    def rewrite(self, words: Sequence[str], mention: Mention) -> list[str] | None:
        """The slot takes the whole noun phrase, and only people come before it.

        The caption ends before any other thing, which for a photo of something new would be its look-alike.
        """
        start = _phrase_start(words, mention.start)
        if start is None:
            return None
        before, after = (
            [w for w in part if w not in english.AGREEING] for part in (words[:start], words[mention.end :])
        )
        if english.PEOPLE.isdisjoint(before):
            if tuple(before) not in english.OPENINGS:
                return None
        elif not self._known.issuperset(before) or before[-1] in english.DETERMINERS | english.PEOPLE | {"of"}:
            return None
        if after and not (after[0] in english.LINKS or after[0].endswith(("ing", "ed"))):
            return None  # It is part of a longer noun, or has a verb that agrees with it.
        cut = next((place for place, word in enumerate(after) if word not in self._known), None)
        if cut is not None:
            del after[max((place for place in range(cut) if after[place] in english.LINKS), default=0) :]
        while after and after[-1] in self._dangling:
            after.pop()
        return [*before, SLOT, *after] if cut is None or len(before) + len(after) >= _LEAST_WORDS else None


def _joined(words: Sequence[str]) -> str:
    """Without spaces, so that "hotdog" is "hot dog"."""
    return fold_arabic("".join(word.removeprefix(UNSPACED) for word in words))


def _spellings(text: str) -> set[str]:
    return {joined := _joined(fold_case(text).split())} | with_clitics(joined)


def _phrase_start(words: Sequence[str], noun: int) -> int | None:
    """Where the noun's article or number stands, with any "a group of" before that."""
    start = noun
    while start and words[start - 1] not in english.DETERMINERS:
        between_colours = (
            words[start - 1] == "and" and start < noun and start > 1 and words[start - 2] in english.SETTINGS
        )
        if (words[start - 1] in english.LINKS and not between_colours) or words[start - 1].endswith("ing"):
            break
        start -= 1
    else:
        start = max(start - 1, 0)
    if start > 1 and words[start - 1] == "of" and words[start - 2] in english.COLLECTIVES:
        return _phrase_start(words, start - 2)
    return None if english.PEOPLE.intersection(words[start:noun]) - {"baby", "his", "her"} else start
