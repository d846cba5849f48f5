"""The log-probability that a decoder gives to whole captions, computed without padding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from captk.models.decoders.base import Decoder, Memory
from captk.store.vocabulary import BOUNDARY

IGNORED = -100  # cross_entropy's default ignore_index.


@dataclass(frozen=True)
class Predictions:
    logits: Tensor  # (rows, words)
    targets: Tensor  # (rows,), IGNORED where a row is filler.
    caption: Tensor  # (rows,): which caption a row belongs to, counted across the photos.


def predict(decoder: Decoder, memory: Memory, captions: Sequence[Sequence[Sequence[int]]]) -> Predictions:
    """Teacher forcing over each photo's captions.

    The LSTM runs the longest captions first and drops the rest as they end. Every size is rounded up, because oneDNN
    compiles a BF16 kernel for each shape that it has not seen.
    """
    flat = [caption for own in captions for caption in own]
    lengths = np.array([len(caption) for caption in flat])
    order = np.argsort(-lengths, kind="stable")
    targets = np.full((lengths.max(), _round_up(len(flat), 8)), IGNORED)  # (time, captions)
    for column, index in enumerate(order):
        targets[: lengths[index], column] = flat[index]
    inputs = np.vstack([np.full_like(targets[:1], BOUNDARY), targets[:-1]]).clip(min=BOUNDARY)
    counts = [_round_up(int(count), 8) for count in (targets != IGNORED).sum(1)]
    running = np.arange(targets.shape[1]) < np.array(counts)[:, None]
    caption = np.broadcast_to(np.resize(order, targets.shape[1]), targets.shape)[running]
    photo = np.repeat(np.arange(len(captions)), [len(own) for own in captions])[caption]
    targets = targets[running]

    def tensor(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(memory[0].device)

    offset = decoder.word_offset(memory)
    gates = decoder.read(
        tensor(inputs[running]), None if offset is None else offset[:, 0].index_select(0, tensor(photo))
    )
    hidden = cell = gates.new_zeros(counts[0], decoder.shape.width)
    outputs = []
    for step_gates in gates.split(counts):
        hidden, cell = decoder.advance(step_gates, hidden[: len(step_gates)], cell[: len(step_gates)])
        outputs.append(hidden)

    # Regroup the rows by photo, which attention needs, then keep the real ones for the costly output layer.
    own_rows = [np.flatnonzero((photo == index) & (targets != IGNORED)) for index in range(len(captions))]
    slots = np.full((len(captions), _round_up(max(map(len, own_rows)), 8)), -1)
    for index, own in enumerate(own_rows):
        slots[index, : len(own)] = own
    grouped = torch.cat(outputs).index_select(0, tensor(slots.clip(min=0).ravel())).unflatten(0, slots.shape)
    real = np.flatnonzero(slots >= 0)
    kept = np.resize(real, _round_up(len(real), 32))
    rows = slots.ravel()[kept]
    combined = decoder.combine(grouped, memory).flatten(0, 1).index_select(0, tensor(kept))
    targets = np.where(np.arange(len(kept)) < len(real), targets[rows], IGNORED)
    return Predictions(decoder.output(combined), tensor(targets), tensor(caption[rows]))


def cross_entropy(predictions: Predictions, weights: Tensor, smoothing: float = 0.0) -> Tensor:
    """The sum of each row's cross-entropy times its weight."""
    weights = weights * (predictions.targets != IGNORED)
    return _CrossEntropy.apply(predictions.logits, predictions.targets.clamp(min=0)[:, None], weights, smoothing)


class _CrossEntropy(torch.autograd.Function):
    """Passes over the (rows, words) matrix four times, where autograd's label smoothing takes about a dozen."""

    @staticmethod
    def forward(ctx, logits: Tensor, targets: Tensor, weights: Tensor, smoothing: float) -> Tensor:  # type: ignore[no-untyped-def]
        probabilities = logits.softmax(-1)
        chosen = probabilities.gather(1, targets).float()
        ctx.save_for_backward(probabilities, chosen, targets, weights[:, None])
        ctx.smoothing = smoothing
        # Smoothing shapes the gradient alone. The value reported is the plain negative log-likelihood.
        return -(chosen[:, 0].clamp(min=1e-30).log() * weights).sum()

    @staticmethod
    def backward(ctx, outer: Tensor) -> tuple[Tensor, None, None, None]:  # type: ignore[no-untyped-def]
        probabilities, chosen, targets, weights = ctx.saved_tensors
        gradient = probabilities.scatter(1, targets, (chosen - (1 - ctx.smoothing)).to(probabilities.dtype))
        gradient.sub_(ctx.smoothing / gradient.shape[1]).mul_((weights * outer).to(gradient.dtype))
        return gradient, None, None, None


def _round_up(count: int, step: int) -> int:
    return -(-count // step) * step
