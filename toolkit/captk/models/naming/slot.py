"""The search's side of naming: one further word, the slot, which stands for a whole phrase such as "an emu"."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from captk.models.decoders.base import Memory
from captk.models.top_k import look_up
from captk.store.vocabulary import BOUNDARY

NAMING = ("names", "name_lengths", "steering")  # What the encoder graph gives each step beside the memory.
NO_NAME = 1000  # The length of a phrase that is not offered.
_LEAD_IN = 4  # Words, such as "a young man holding".


def steered(memory: Sequence[Tensor], steering: Tensor) -> tuple[Memory, Tensor]:
    """The `attend` decoder's memory with its first two tensors shifted, and the rest: a bias for the logits."""
    photo, gist, *rest = memory
    widths = [photo.shape[2], gist.shape[2]]
    to_photo, to_gist, bias = steering.split([*widths, steering.shape[2] - sum(widths)], -1)
    return (photo + to_photo, gist + to_gist, *rest), bias


@dataclass(frozen=True)
class Slot:
    """A photo's name in one search. The slot is the decoder's last word, and the words of names have higher ids."""

    id: int
    used: Tensor  # (batch, 1, 1): whether the caption must hold the phrase. If not, the decoder speaks alone.
    phrase: Tensor  # (batch, 1, words)
    length: Tensor  # (batch, 1, 1)
    memory: Memory
    bias: Tensor  # (batch, 1, id + 1), for the logits.

    @classmethod
    def choose(cls, id: int, given: Memory, banned: Tensor, longest: Tensor) -> Slot:
        """Take the first of the encoder's phrases that fits and has no banned word. `given` ends with NAMING."""
        *memory, names, lengths, steering = given
        allowed = look_up(banned, names).amax(2, keepdim=True) < 0.5
        # Runtimes differ on ties.
        preference = torch.arange(names.shape[1], 0, -1, device=names.device).float()[:, None]
        best, first = ((allowed & (lengths <= longest)).float() * preference).max(1, keepdim=True)
        used = best.clamp(max=1)
        phrase = names.gather(1, first.expand(-1, -1, names.shape[2]))
        width, always = memory[0].shape[2] + memory[1].shape[2] + id + 1, None
        if steering.shape[2] > width:  # A fine-tuned model's ends with a second bias, which needs no name.
            steering, always = steering.split([width, id + 1], -1)
        in_use, length = used > 0, lengths.gather(1, first)
        shifted, bias = steered(memory, steering * used)
        return cls(id, in_use, phrase, length, shifted, bias if always is None else bias + always)

    def owed(self, tokens: Tensor) -> Tensor:
        """Whether the name is still to be said."""
        return self.used & (tokens.amax(-1, keepdim=True) < self.id)

    def rules(self, tokens: Tensor, may_follow: Tensor, room: Tensor) -> tuple[Tensor, Tensor]:
        """Two ids that may not come next, and whether the slot must. `room` counts the words that may still be said.

        The name comes once, before the end, and while it still fits. In a very short caption it comes first.
        """
        owed, first = self.owed(tokens), tokens[..., -1:] == BOUNDARY
        due = owed & (room <= self.length + _LEAD_IN * first.to(torch.int32))
        no_end = (~owed).to(torch.int32) * self.id  # The end's id is 0.
        no_slot = (~(due | may_follow)).to(torch.int32) * self.id
        return torch.cat([no_end, torch.maximum(no_end, no_slot)], -1), due

    def spell(self, word: Tensor) -> tuple[Tensor, Tensor]:
        """What a word adds to a caption, and how many words that is: the slot stands for the whole phrase."""
        named = word == self.id
        return torch.where(named, self.phrase, word), torch.where(named, self.length, 1)
