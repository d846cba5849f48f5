"""From a chosen name to the words that stand in a caption."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from captk.models.naming.slot import NO_NAME
from captk.models.top_k import look_up
from captk.store.names import FORMS, MOST_WORDS, VAGUE, Name, Translation, lineage, translated


class Groups(NamedTuple):
    person: Tensor  # (batch, 1), as is the other.
    picture: Tensor


class Phrases(nn.Module):
    """Offers three phrases, for the search to take the first that is allowed: the name, a broader one, "something".

    Each is word ids, then zeros, then the slot's id, so that banning the slot bans them all.
    """

    spellings: Tensor
    lengths: Tensor
    offers: Tensor
    counted: Tensor
    groups: Tensor
    forms: Tensor
    layouts: Tensor
    added: Tensor

    def __init__(self, names: Sequence[Name], slot: int, translation: Translation, after: int = 0) -> None:
        """`names` are as they are spoken. The ids of its words follow the slot's, and those of `after` other words."""
        super().__init__()

        def spoken(one: str, many: str = "") -> Name:
            return translated(Name(one, many, -1, "object", 0), translation)

        texts = {spoken(VAGUE[""]).one: 0}

        def number(text: str) -> int:
            return texts.setdefault(text, len(texts))

        def vague(name: Name) -> Name:
            text = VAGUE.get(name.group, VAGUE["object"])
            return spoken(text, "objects" if text == VAGUE["object"] else "")

        def broader(name: Name) -> Name:
            # A name with no translation has its parent's words, so the broader one is further up.
            above = (names[row] for row in lineage(names, name.parent)[: None if translation else 1])
            return next((one for one in above if one.one not in ("", name.one)), vague(name))

        offers = [
            [
                number(own.many if several and own.many else own.one)
                for own in (name if name.one else vague(name), broader(name))
            ]
            + [0]
            for name in names
            for several in (False, True)
        ]
        forms = [[FORMS[0]], *(spoken(form).one.split() for form in FORMS[1:])]
        self.words = sorted({word for words in (*map(str.split, texts), *forms) for word in words} - {"{}"})
        ids = {word: id for id, word in enumerate(self.words, slot + 1 + after)}
        self.most_words = most = max(
            MOST_WORDS, *(len(text.split()) for text in texts), *(len(form) - 1 for form in forms)
        )
        width = 2 * most

        def spelt(words: Sequence[str]) -> list[int]:
            found = [ids[word] for word in words if word != "{}"]
            return found + [0] * (most - len(found))

        def layout(form: list[str], length: int) -> list[int]:
            """Where each word comes from, in a row of the name's words, the form's, a zero and the slot."""
            before = form.index("{}")
            own = range(most, most + len(form) - 1)
            places = [*own[:before], *range(length), *own[before:]]
            return places + [width] * (width - len(places)) + [width + 1]

        tables = {
            "spellings": [spelt(text.split()) for text in texts],
            "lengths": [len(text.split()) for text in texts],
            "offers": offers,
            "counted": [bool(name.many) for name in names],
            "groups": [[name.group == group for group in Groups._fields] for name in names],
            "forms": [[*spelt(form), 0, slot] for form in forms],
            "layouts": [layout(form, length) for form in forms for length in range(most + 1)],
            "added": [len(form) - 1 for form in forms],
        }
        for key, values in tables.items():
            self.register_buffer(key, torch.tensor(values, dtype=torch.int32), persistent=False)

    def group_of(self, row: Tensor) -> Groups:
        return Groups(*(functional.embedding(row, self.groups) > 0).split([1, 1], 1))

    def forward(self, row: Tensor, several: Tensor, style: Tensor, named: Tensor) -> tuple[Tensor, Tensor]:
        """The phrases (batch, 3, words) and their lengths (batch, 3, 1). All but `row` are given as (batch, 1)."""
        texts = functional.embedding(2 * row + several[:, 0].to(torch.int32), self.offers)
        styles = torch.cat([style, style, torch.zeros_like(style)], 1)
        lengths = look_up(self.lengths, texts)
        parts = torch.cat([functional.embedding(texts, self.spellings), functional.embedding(styles, self.forms)], -1)
        layouts = functional.embedding(styles * (self.most_words + 1) + lengths, self.layouts)
        phrases = parts.gather(2, layouts.long())
        return phrases, torch.where(named, lengths + look_up(self.added, styles), NO_NAME)[..., None]


def offered_first(phrase: Tensor, length: Tensor, phrases: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """`phrases` and their `lengths` with one more before them."""
    width = max(phrase.shape[2], phrases.shape[2])
    padded = [functional.pad(part, (0, width - part.shape[2])) for part in (phrase, phrases)]
    return torch.cat(padded, 1), torch.cat([length, lengths], 1)
