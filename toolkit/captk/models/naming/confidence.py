"""Whether to say the name or let the decoder speak alone, and the chance that the subject is then right."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from captk.models.naming.phrases import Groups
from captk.models.naming.voter import Evidence, Vote

# The evidence, with about how far each part varies between photos.
SPREADS = dict.fromkeys(Evidence._fields, 2.5) | {
    "near": 0.15,
    "usual": 0.1,
    "people": 1.0,
    "picture": 1.0,
    "bias": 1.0,
}
# Fitting starts from these. Checkpoints of formats 1 and 2 hold none of their own, and keep them.
_START = (
    {"score": 0.33, "share": 0.5, "excess": 0.25, "known": -0.82, "near": -12.65, "usual": -13.05, "people": -2.1,
     "bias": 1.85},
    {"share": 0.57, "lead": 0.17, "people": -0.5, "picture": 1.5, "bias": -0.5},
    {"known": 0.95, "near": 3.0, "usual": 3.5, "people": 0.4, "bias": 3.3},
)  # fmt: skip
DRAWING, _CUT_OUT = 1, 2  # A verdict's style.
_LEAST_DRAWING, _LEAST_CUT_OUT = 1.5, -1.6  # Logits.


class Verdict(NamedTuple):
    named: Tensor  # (batch, 1), as are the others.
    style: Tensor  # 0 for a photo in its setting, else one more than its place in STYLES.
    confidence: Tensor
    right: Tensor  # (batch, generations): the log-odds that the name is right, and each broader one.


def evidence_of(vote: Vote, group: Groups, people: Tensor) -> Tensor:
    return torch.cat([*vote.evidence, people.float(), group.picture.float(), torch.ones_like(vote.evidence.score)], 1)


class Judge(nn.Module):
    """Logistic models of the evidence: that the name is worth saying, that it is right, and that the decoder is."""

    weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("weights", torch.tensor([[own.get(key, 0.0) for key in SPREADS] for own in _START]))

    def forward(
        self, vote: Vote, group: Groups, people: Tensor, eagerness: float | Tensor, familiar: Tensor | None
    ) -> Verdict:
        # As a matrix product, it would be quantised.
        use, name, decoder = (evidence_of(vote, group, people)[:, None] * self.weights).sum(-1).split([1, 1, 1], 1)
        drawing = (vote.styles[:, :1] > _LEAST_DRAWING) & ~group.picture
        cut_out = (vote.styles[:, 1:] > _LEAST_CUT_OUT) & ~(drawing | group.picture | people)
        named = ((use > -eagerness) & ~group.person) | drawing | group.picture
        if familiar is not None:
            named = named & ~familiar
        right = name + self.weights[1, Evidence._fields.index("share")] * (vote.shares - vote.evidence.share)
        style = drawing.to(torch.int32) + _CUT_OUT * cut_out.to(torch.int32)
        return Verdict(named, style, torch.where(named, name, decoder).sigmoid(), right)
