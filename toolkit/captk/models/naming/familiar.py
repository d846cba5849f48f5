"""The photos that a model was fine-tuned on, and the new words for the things in them.

A photo that is like them keeps the decoder's caption, or the list's "a pitcher" would take the place of the "a ewer"
that the decoder has just learnt. One that is unlike them gets none of those words, or every vase would be a ewer.
"""

from collections.abc import Mapping, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

_PHOTOS, _WORDS = "familiar.photos", "familiar.words"
# Cosines, once the training photos' mean is taken from each photo. Two of one thing mostly have more than 0.7, and an
# everyday scene seldom has 0.4 with either.
_ALIKE, _UNLIKE = 0.6, 0.5
_MOST_PHOTOS, _MOST_COMPARED = 1024, 256


class Familiar(nn.Module):
    photos: Tensor
    things: Tensor

    def __init__(self, photos: Tensor, things: Tensor, words: int) -> None:
        super().__init__()
        self.register_buffer("photos", photos.float().T.contiguous(), persistent=False)
        self.register_buffer("things", torch.zeros(words).index_fill(0, things, 1.0), persistent=False)

    @classmethod
    def among(cls, vectors: Mapping[str, Tensor], words: int) -> Self | None:
        return cls(vectors[_PHOTOS], vectors[_WORDS], words) if _PHOTOS in vectors else None

    def forward(self, centred: Tensor) -> tuple[Tensor, Tensor]:
        """Whether each photo is like them (batch, 1), and 1 for the words that it may not get (batch, words)."""
        nearest = (functional.normalize(centred) @ self.photos).float().amax(1, keepdim=True)
        return nearest > _ALIKE, (nearest < _UNLIKE).float() * self.things


def with_familiar(
    vectors: Mapping[str, Tensor], centred: Tensor, named: Tensor, uses: Mapping[int, Sequence[int]]
) -> dict[str, Tensor]:
    """A namer's `vectors` with the photos that it has `named`, and with those of the new words for things.

    `uses` has each new word's photos, by its id. A word is for a thing if its photos are alike, and else is wording.
    """
    units, wanted = functional.normalize(centred), named.clone()
    things = [id for id, own in uses.items() if _are_alike(units[list(own[:_MOST_COMPARED])])]
    for id in things:
        wanted[list(uses[id])] = True
    if not wanted.any():
        return {**vectors}
    photos = torch.cat([vectors.get(_PHOTOS, units[:0]).float(), units[wanted]])
    words = torch.tensor([*(vectors[_WORDS].tolist() if _WORDS in vectors else ()), *things], dtype=torch.long)
    return {**vectors, _PHOTOS: _furthest_apart(photos).half(), _WORDS: words}


def _are_alike(photos: Tensor) -> bool:
    """Whether four in five are like another of them."""
    return len(photos) > 1 and bool((photos @ photos.T).fill_diagonal_(-1).amax(1).quantile(0.2) > _ALIKE)


def _furthest_apart(photos: Tensor) -> Tensor:
    if len(photos) <= _MOST_PHOTOS:
        return photos
    kept, nearest = [0], photos @ photos[0]
    while len(kept) < _MOST_PHOTOS:
        kept.append(int(nearest.argmin()))
        nearest = nearest.maximum(photos @ photos[kept[-1]])
    return photos[kept]
