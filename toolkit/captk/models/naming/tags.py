"""Tags: the names that are surely in a photo, each followed by the broader ones above it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from captk.store.names import Name, lineage

SURE = math.log(0.8 / 0.2)  # The least log-odds of a tag.


class Tagger(nn.Module):
    lineages: Tensor

    def __init__(self, names: Sequence[Name]) -> None:
        super().__init__()
        self.words = ("", *sorted({name.word for name in names} - {""}))  # By id. Id 0 is no tag.
        ids = {word: id for id, word in enumerate(self.words)}
        lineages = [[ids[names[above].word] for above in lineage(names, row)] for row in range(len(names))]
        most = max(map(len, lineages))
        padded = [line + [0] * (most - len(line)) for line in lineages]
        self.register_buffer("lineages", torch.tensor(padded, dtype=torch.int32), persistent=False)

    def forward(self, rows: Tensor, odds: Tensor) -> Tensor:
        """From names and their log-odds, both (batch, n), to tags' ids: surest first, each once, with zeros between."""
        odds, order = odds.topk(odds.shape[1])
        tags = functional.embedding(rows.gather(1, order), self.lineages) * (odds > SURE).to(torch.int32)[..., None]
        tags = tags.flatten(1)
        places = torch.arange(tags.shape[1], device=tags.device)
        repeated = ((tags[:, :, None] == tags[:, None]) & (places[:, None] > places)).to(torch.int32).amax(2)
        return tags * (1 - repeated)
