"""Picking from many values, in forms that every runtime does quickly.

TopK goes through its input one value at a time, and would be a third of a step. The best values lie in the groups with
the best maxima, so it is run on the maxima, and then on those groups alone.
"""

import torch
from torch import Tensor
from torch.nn import functional

_GROUP = 64
_NEVER = -1e12


def top_values(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` largest of each row of (batch, n), best first, and their places."""
    grouped = _grouped(values)
    groups, best, within = _top(grouped, min(count, grouped.shape[1]), count)
    places = groups[..., None] * _GROUP + torch.arange(_GROUP, device=values.device)
    return best, places.flatten(1).gather(1, within)


def top_words(totals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The best of (batch, beam, words), as many as the beam: their scores, their beams and their words."""
    beam, grouped = totals.shape[1], _grouped(totals)
    groups, scores, place = _top(grouped.flatten(1, 2), beam, beam)
    which, within = _divide(place, _GROUP)
    parent, group = _divide(groups.gather(1, which), grouped.shape[2])
    return scores, parent, group * _GROUP + within


def _grouped(values: Tensor) -> Tensor:
    return functional.pad(values, (0, -values.shape[-1] % _GROUP), value=_NEVER).unflatten(-1, (-1, _GROUP))


def _top(grouped: Tensor, groups: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best groups, then the best values and their places among those groups' values."""
    chosen = grouped.amax(-1).topk(groups).indices
    return chosen, *grouped.gather(1, chosen[..., None].expand(-1, -1, _GROUP)).flatten(1).topk(count)


def _divide(counts: Tensor, by: int) -> tuple[Tensor, Tensor]:
    """Quotient and remainder, through floats: integer division exports as eight operators."""
    quotient = ((counts.float() + 0.5) / by).long()
    return quotient, counts - quotient * by


def look_up(values: Tensor, places: Tensor) -> Tensor:
    """`values[places]`, exported as a plain Gather: indexing would give a GatherND, which takes no int32."""
    return functional.embedding(places, values[:, None]).squeeze(-1)
