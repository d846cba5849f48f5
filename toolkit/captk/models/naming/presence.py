"""Whether what a word stands for is in a photo, judged from the photo alone and not from the words before it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from captk.models.decoders.base import Dropout
from captk.models.top_k import look_up, top_values

JUDGED_WORDS = 3072
_RANK = 128
_TAGS = 6
_ABSENT = -30.0  # A logit.
FREE = 0.3  # A word with this chance or more costs the search nothing.


class Presence(nn.Module):
    """It covers the first words of the vocabulary, which are the commonest."""

    visible: Tensor
    rows: Tensor
    said: Tensor

    def __init__(self, pooled_width: int, words: int) -> None:
        super().__init__()
        self.drop, self.reduce, self.output = Dropout(0.3), nn.Linear(pooled_width, _RANK), nn.Linear(_RANK, words)
        self.no_animal = nn.Linear(pooled_width, 1)
        self.register_buffer("visible", torch.zeros(words))  # 1 for the words that a photo can bear out.
        self.register_buffer("rows", torch.full((words,), -1, dtype=torch.int32))  # Each word's name, if it is one.
        self.register_buffer("said", torch.tensor([1.0, 0.0]))  # A slope and a shift, for words that a caption holds.

    def forward(self, standardised: Tensor) -> Tensor:
        """Each word's logit."""
        return self.output(self.reduce(self.drop(standardised))).float()

    def chances(self, logits: Tensor) -> Tensor:
        """That each word is right, if it is said."""
        return 1 - self.visible * (-self.said[0] * logits - self.said[1]).sigmoid()

    def doubts(self, logits: Tensor, words: int) -> Tensor:
        """(batch, words): logs of factors of 1 or less, for the search to weigh each word by."""
        factors = (logits.sigmoid() / FREE).clamp(1e-3, 1.0)
        return functional.pad(self.visible * factors.log(), (0, words - len(self.visible)))

    def things(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The likeliest names and their log-odds."""
        odds, ids = top_values(torch.where(self.rows < 0, _ABSENT, logits), min(_TAGS, len(self.rows)))
        return look_up(self.rows, ids).clamp(min=0).long(), odds
