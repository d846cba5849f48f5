"""A decoder and its namer, with room for further words after those that they have."""

import dataclasses
from collections.abc import Mapping

import torch
from torch import Tensor

from captk.models.decoders.base import Decoder
from captk.models.naming.namer import Namer
from captk.store.vocabulary import UNKNOWN, Vocabulary

_RARER = 3.0  # Logits by which a new word starts below the unknown word, which stood for all of them together.


def widen_decoder(decoder: Decoder, vocabulary: Vocabulary) -> Decoder:
    """A copy in which each new word starts as the unknown word, which is mostly a rare noun."""
    wider = type(decoder)(dataclasses.replace(decoder.shape, words=len(vocabulary.words)))
    state, known = decoder.state_dict(), decoder.shape.words
    rows = torch.tensor([*range(known), *[UNKNOWN] * (len(vocabulary.words) - known)])
    for key in ("vectors.weight", "output.weight", "output.bias"):
        state[key] = state[key].cpu()[rows]
    state["output.bias"][known:] -= _RARER
    wider.load_state_dict(state)
    return wider


def widen_namer(namer: Namer, decoder: Decoder, vocabulary: Vocabulary, vectors: Mapping[str, Tensor]) -> Namer:
    """A copy for the wider decoder, with other `vectors`.

    No new word may stand beside a name: it is likely to be another thing, which the photo's only looks like.
    """
    wider = Namer(namer.names, vectors, decoder, vocabulary, namer.start, namer.recipe, namer.judged, namer.translation)
    state, added = namer.state_dict(), len(wider.vocabulary.words) - len(namer.vocabulary.words)
    for key in ("bias", "usable", "of_people", "leads"):  # Each ends with the slot's value.
        state[key] = torch.cat([state[key][:-1], state[key].new_zeros(added), state[key][-1:]])
    wider.load_state_dict(state)
    return wider.eval().requires_grad_(False)
