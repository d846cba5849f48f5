"""The colour of a named thing, where it is plain: "a red umbrella"."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from captk.models.naming.slot import NO_NAME
from captk.models.naming.voter import SCALE
from captk.models.top_k import look_up
from captk.store.names import COLOURS, Name, with_article

_LEAD = 2.0  # Logits by which a colour must pass the next best.
_MADE = ("object", "vehicle", "clothing")  # Before an animal or a plant, a colour would read as its species.


class Colours(nn.Module):
    directions: Tensor
    openings: Tensor
    coloured: Tensor

    def __init__(self, directions: Tensor, names: Sequence[Name], first_id: int) -> None:
        """`directions` has a vector for each colour, then each rival. The ids of its words start at `first_id`."""
        super().__init__()
        self.words = ("a", "an", *COLOURS)
        openings = [[first_id + self.words.index(word) for word in with_article(one).split()] for one in COLOURS]
        coloured = [
            name.group in _MADE and name.word != name.one and set(name.one.split()).isdisjoint(COLOURS)
            for name in names
        ]
        self.register_buffer("directions", (SCALE * directions).T.contiguous(), persistent=False)
        self.register_buffer("openings", torch.tensor(openings, dtype=torch.int32), persistent=False)
        self.register_buffer("coloured", torch.tensor(coloured).float(), persistent=False)

    def forward(
        self, centred: Tensor, row: Tensor, clear: Tensor, phrase: Tensor, length: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The name's `phrase` (batch, words) with the colour, and its `length`. It is offered only where `clear`."""
        logits = (centred @ self.directions).float()
        best, colour = logits[:, : len(COLOURS)].max(1)
        plain = (logits > best[:, None] - _LEAD).float().sum(1, keepdim=True) < 1.5
        offered = plain & clear & (look_up(self.coloured, row)[:, None] > 0)
        words = torch.cat([functional.embedding(colour, self.openings), phrase[:, 1:]], 1)
        return words[:, None], torch.where(offered, length + 1, NO_NAME)[:, None]
