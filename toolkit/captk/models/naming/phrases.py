"""From a chosen name to the words that stand in a caption."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from captk.models.naming.slot import NO_NAME
from captk.models.top import look_up
from captk.store.names import MOST_WORDS, Name

_FORMS = ("{}", "a drawing of {}", "{} on a plain background")  # For a photo, then for each of the voter's STYLES.
_VAGUE = {"person": "someone", "picture": "an image", "place": "a place", "food": "food", "clothing": "clothing"}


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

    def __init__(self, names: Sequence[Name], slot: int, after: int = 0) -> None:
        """The ids of its words follow the slot's, and those of `after` other words."""
        super().__init__()
        texts = {"something": 0}

        def number(text: str) -> int:
            return texts.setdefault(text, len(texts))

        def broader(name: Name) -> Name:
            parent = names[name.parent] if name.parent >= 0 else name
            vague = Name(
                _VAGUE.get(name.group, "an object"), "" if name.group in _VAGUE else "objects", -1, "object", 0
            )
            return vague if parent.one == name.one else parent

        offers = [
            [number(own.many if several and own.many else own.one) for own in (name, broader(name))] + [0]
            for name in names
            for several in (False, True)
        ]
        forms = [form.split() for form in _FORMS]
        self.words = sorted({word for text in (*texts, *_FORMS) for word in text.split()} - {"{}"})
        ids = {word: id for id, word in enumerate(self.words, slot + 1 + after)}
        self.most_words = most = max(MOST_WORDS, *(len(text.split()) for text in texts))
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
