"""Made-up photos on which a decoder is kept saying what it said, in place of those that it was trained on."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from captk.models.decoders.base import Decoder, Memory
from captk.models.naming.namer import Namer
from captk.store.vocabulary import BOUNDARY, UNKNOWN
from captk.training.device import autocast
from captk.training.likelihood import IGNORED, cross_entropy, predict
from captk_engines.progress import progress

_ROUNDS, _TOGETHER = 16, 64  # So many times so many are made up.
_NUDGES, _NUDGE = 3, 0.35  # Steps up a caption's likelihood, and their size in standard deviations of the features.
_TEXTURE = 0.7  # The spread of a grid before them.
_LIKELY_WORDS, _TEMPERATURE, _MOST_WORDS = 20, 0.8, 16  # Of the captions that are drawn.
_REHEARSED = 16  # In a step of training.
# Weights, beside the loss on real captions. A search takes a rare word if all the rest of its caption is likely.
_LEAST_AGREEMENT, _MOST_AGREEMENT, _NEW_WORD = 0.1, 0.5, 3.0
_AMPLE_WORDS = 15_000  # Less text than this says less about how to speak of other scenes, so agreement weighs more.


class Rehearsal:
    """Features, not pixels, are made up: each starts at random, and is nudged towards a caption drawn for it.

    That gives it whatever the decoder looks for when it says those words. Its grid starts as a patchwork of real
    cells, or the model in training could tell made-up photos by their texture, and forget on all the real ones.
    """

    def __init__(
        self, teacher: Decoder, namer: Namer | None, taught: Sequence[Sequence[list[int]]], pooled: Tensor, grid: Tensor
    ) -> None:
        """`taught` has each real photo's captions. `pooled` and `grid` are the features of some of those photos."""
        self.taught = [caption for own in taught for caption in own]
        scarcity = max(1.0, _AMPLE_WORDS / sum(map(len, self.taught))) ** 0.5
        self.agreement = min(_LEAST_AGREEMENT * scarcity, _MOST_AGREEMENT)
        self.teacher = teacher.to(pooled.device).eval().requires_grad_(False)
        self.captions: list[list[int]] = []
        cells, made = teacher.grid_norm(grid).flatten(0, 1), []
        for _ in progress(range(_ROUNDS), "making up scenes", unit="batch"):
            start = torch.randn(_TOGETHER, pooled.shape[1], device=pooled.device)
            if namer:
                own = slice(namer.start, namer.start + len(namer.voter.mean))
                scenes = torch.zeros_like(start)
                scenes[:, own] = _scenes(namer.to(pooled.device)) * pooled[:, own].norm(dim=1).mean()
                start[:, own] = _unit_spread(teacher.pooled_norm(scenes)[:, own])
            patchwork = cells[torch.randint(max(1, len(cells)), (_TOGETHER, grid.shape[1]))]
            with autocast(pooled.device):
                features = self._nudged(start, _TEXTURE * patchwork)
                self.captions += self._draw(teacher.remember(*features))
            made.append([part.bfloat16() for part in features])
        self.pooled, self.grid = (torch.cat(parts) for parts in zip(*made, strict=True))

    def loss(self, student: Decoder) -> Tensor:
        """How far the student's chances of each next word are from the teacher's, and how likely a new word is.

        Each made-up photo is read with a caption of its own, and with one of the real photos' captions.
        Without that, nothing would hold what follows "a photo of a" to what the photo shows.
        """
        chosen, known = torch.randint(len(self.captions), (_REHEARSED,)), self.teacher.shape.words
        features = self.pooled[chosen].float(), self.grid[chosen].float()
        captions = [
            [self.captions[own], [id if id < known else UNKNOWN for id in self.taught[other]]]
            for own, other in zip(chosen.tolist(), torch.randint(len(self.taught), chosen.shape).tolist(), strict=True)
        ]
        wanted = predict(self.teacher, self.teacher.remember(*features), captions).logits.float().log_softmax(-1)
        found = predict(student.eval(), student.remember(*features), captions)
        old, new = found.logits.float().log_softmax(-1).tensor_split([known], -1)
        apart = functional.kl_div(old, wanted, reduction="none", log_target=True).sum(1)
        return (self.agreement * apart + _NEW_WORD * new.exp().sum(1))[found.targets != IGNORED].mean()

    def _nudged(self, pooled: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
        captions = [[ids] for ids in self._draw(self.teacher.remember(pooled, grid))]
        for _ in range(_NUDGES):
            features = pooled.requires_grad_(), grid.requires_grad_()
            loss = cross_entropy(predict(self.teacher, self.teacher.remember(*features), captions), pooled.new_ones(()))
            slopes = torch.autograd.grad(loss, features, materialize_grads=True)
            pooled = _unit_spread(pooled.detach() - _NUDGE / 3 * _unit_spread(slopes[0]))
            grid = grid.detach() - _NUDGE * _unit_spread(slopes[1])
        return pooled, _unit_spread(grid)

    @torch.no_grad()
    def _draw(self, memory: Memory) -> list[list[int]]:
        """A random caption for each photo. A search would reach only the decoder's favourite words."""
        teacher, drawn = self.teacher, []
        hidden = cell = memory[0].new_zeros(len(memory[0]), 1, teacher.shape.width)
        word = torch.full_like(hidden[..., 0], BOUNDARY, dtype=torch.long)
        for _ in range(_MOST_WORDS):
            hidden, cell = teacher.advance(teacher.read(word, teacher.word_offset(memory)), hidden, cell)
            logits = teacher.output(teacher.combine(hidden, memory))[:, 0].float()
            logits[:, UNKNOWN] = -torch.inf
            best, words = logits.topk(min(_LIKELY_WORDS, logits.shape[1]))
            word = words.gather(1, (best / _TEMPERATURE).softmax(-1).multinomial(1))
            drawn.append(word)
        return [ids[: ids.index(BOUNDARY) + 1] if BOUNDARY in ids else ids for ids in torch.cat(drawn, 1).tolist()]


def _scenes(namer: Namer) -> Tensor:
    """Unit vectors as SigLIP might give them: one of the voter's scenes, with some of another and of a name."""
    voter = namer.voter
    centres = voter.scenes.weight
    first, second = centres[torch.randint(len(centres), (2, _TOGETHER))]
    names = voter.table.T[torch.randint(len(namer.names), (_TOGETHER,))] @ voter.project.weight[: len(voter.table)]
    blend = torch.randn(_TOGETHER, len(centres)).to(centres) @ centres
    apart = first + 0.7 * torch.rand_like(second[:, :1]) * second
    apart += 0.4 * functional.normalize(blend) + 0.6 * functional.normalize(names)
    return voter.mean + functional.normalize(apart) * (1 - voter.mean.square().sum()).clamp(min=0).sqrt()


def _unit_spread(values: Tensor) -> Tensor:
    """Each photo's values, scaled to a mean square of 1."""
    rows = values.flatten(1).float()
    return (functional.normalize(rows) * rows.shape[1] ** 0.5).view(values.shape)
