"""Fitting a namer's `Presence`."""

from collections.abc import Callable, Sequence
from itertools import batched

import torch
from torch import Tensor, nn
from torch.nn import functional

from captk.models.naming.namer import Namer
from captk.models.naming.presence import FREE, Presence
from captk.training.naming.sentences import Rewriter
from captk.training.photos import TrainingPhoto
from captk.training.word_support import Support
from captk_engines.progress import progress

_EPOCHS, _BATCH, _RATE, _LEAST_STEPS = 10, 128, 3e-3, 200
_LEAST_PHOTOS = 5  # Whose captions hold a word, for anything to be concluded from them.
_TAG_RANK = 40  # A tag's name is among so many that SigLIP sees best in its photos: a bat is no animal at a ball game.


def fit_presence(namer: Namer, support: Support, photos: Sequence[TrainingPhoto], standardised: Tensor) -> None:
    assert namer.presence
    model, output = namer.presence, namer.presence.output
    borne = sum(support.of(part)[0].sum(0) for part in batched(photos, _BATCH, strict=False)) + torch.tensor(0.5)
    with torch.no_grad():
        model.visible.copy_(support.visible)
        nn.init.zeros_(output.weight)
        output.bias.copy_((borne / (len(photos) + 1)).logit())
    groups = [
        {"params": [model.reduce.weight, output.weight], "weight_decay": 0.05},
        {"params": [model.reduce.bias, output.bias], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)
    epochs = max(_EPOCHS, -(-_LEAST_STEPS * _BATCH // max(len(photos), _BATCH)))
    steps = [part for _ in range(epochs) for part in torch.randperm(len(photos)).split(_BATCH)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, total_steps=len(steps))
    model.train()
    for rows in progress(steps, "presence", unit="step"):
        optimiser.zero_grad()
        losses = mention_loss(
            functional.logsigmoid(model(standardised[rows])), *support.of([photos[row] for row in rows.tolist()])
        )
        (losses @ model.visible).mean().backward()
        optimiser.step()
        schedule.step()
    model.eval().requires_grad_(False)


def trust_wording(presence: Presence, support: Support, photos: Sequence[TrainingPhoto], standardised: Tensor) -> None:
    """Stop judging the words that these photos' captions use where they are mostly not seen: that is their style."""
    uses, seen = torch.zeros(support.words), torch.zeros(support.words)
    for photo, own in zip(photos, standardised, strict=True):
        ids = support.ids(photo)
        uses[ids] += 1
        seen[ids] += presence(own)[ids].sigmoid()
    presence.visible[(uses >= _LEAST_PHOTOS) & (seen < FREE * uses)] = 0


def mention_loss(log_right: Tensor, borne: Tensor, if_right: Tensor) -> Tensor:
    """Cross-entropy, where what is right may still go unmentioned (Elkan and Noto, 2008)."""
    return -borne * log_right - (1 - borne) * (-log_right.exp() * if_right.clamp(max=0.98)).log1p()


def minimise(weights: Sequence[Tensor], loss: Callable[[], Tensor]) -> None:
    optimiser = torch.optim.LBFGS(weights, max_iter=60, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimiser.zero_grad()
        (value := loss()).backward()
        return value

    optimiser.step(closure)


def fit_flag(model: nn.Linear, standardised: Tensor, flags: Sequence[bool]) -> None:
    wanted = torch.tensor(flags).float()[:, None]

    def loss() -> Tensor:
        return (
            functional.binary_cross_entropy_with_logits(model(standardised), wanted)
            + 0.02 * model.weight.square().sum()
        )

    minimise(list(model.parameters()), loss)
    model.requires_grad_(False)


def fit_tags(namer: Namer, rewriter: Rewriter, photos: Sequence[TrainingPhoto], vectors: Tensor) -> None:
    """Find the name that each word stands for."""
    assert namer.presence
    uses: dict[str, list[int]] = {}
    for index, photo in enumerate(photos):
        for word in {word for words in photo.words for word in words}:
            uses.setdefault(word, []).append(index)
    for id, word in enumerate(namer.vocabulary.words[: namer.judged]):
        mention = next(rewriter.mentions([word]), None)
        if mention and namer.presence.visible[id] and len(uses.get(word, ())) >= _LEAST_PHOTOS:
            logits = namer.voter.logits(vectors[uses[word]].mean(0, keepdim=True))[0][0]
            row = max(mention.rows, key=lambda row: float(logits[row]))
            if (logits > logits[row]).sum() < _TAG_RANK:
                namer.presence.rows[id] = row
