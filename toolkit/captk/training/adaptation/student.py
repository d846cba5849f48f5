"""The small encoder as a student of the same encoder at its own size."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from captk.models.encoders.adapter import Adapter, layer_stack, only_layers
from captk.models.encoders.base import Encoder
from captk.training.adaptation.views import as_pixels

_GRID_WEIGHT = 0.2
_NAMES_WEIGHT = 0.1
_NAMES_SCALE = 50.0  # About half of SigLIP's own, so that the runners-up count too.


class Features(NamedTuple):
    vector: Tensor  # (batch, width), of unit length.
    grid: Tensor  # (batch, channels, side, side)


def attach(adapter: Adapter, encoder: Encoder) -> Callable[[], dict[str, Tensor]]:
    """Make the transformer's linear layers, already cut, add the adapter's product to their outputs.

    That saves the gradients of their weights, a third of the work. The function returned gives the other weights.
    """
    attached = set()
    for name, layer in layer_stack(encoder).named_modules(prefix="encoder"):
        if isinstance(layer, nn.Linear):
            attached.add(f"{name}.weight")
            up, down = adapter.factors(f"{name}.weight")
            layer.register_forward_hook(lambda _, given, output, up=up, down=down: output + given[0] @ down.T @ up.T)
    return partial(adapter.changed_weights, encoder.model, attached)


def see(encoder: Encoder, views: Tensor, changed: Mapping[str, Tensor] | None = None) -> Features:
    """`changed` stand in for the model's weights of the same names."""
    weights = {f"model.{name}": weight for name, weight in (changed or {}).items()}
    pooled, tokens = functional_call(encoder, weights, as_pixels(views, encoder.size))
    side = math.isqrt(tokens.shape[1])
    return Features(functional.normalize(pooled.float()), tokens[:, -side * side :].float().mT.unflatten(2, (side, -1)))


def distillation_loss(student: Features, teacher: Features, names: Tensor | None) -> Tensor:
    """How far the student is off: in its vector, in the grid that a decoder reads, and in which names fit.

    `names` is (width, names), the names' vectors.
    """
    grid = functional.adaptive_avg_pool2d(teacher.grid, student.grid.shape[-1])
    loss = 1 - functional.cosine_similarity(student.vector, teacher.vector).mean()
    loss = loss + _GRID_WEIGHT * (1 - functional.cosine_similarity(student.grid, grid).mean())
    if names is not None:
        found, wanted = ((_NAMES_SCALE * each.vector @ names).log_softmax(-1) for each in (student, teacher))
        loss = loss + _NAMES_WEIGHT * functional.kl_div(found, wanted, reduction="batchmean", log_target=True)
    return loss


@torch.no_grad()
def choose_layers(encoder: Encoder, count: int, views: Tensor, teacher: Features) -> list[int]:
    """Leave out the layer that is missed least, until `count` remain."""

    def loss(layers: list[int]) -> float:
        with only_layers(encoder, layers):
            return float(distillation_loss(see(encoder, views), teacher, None))

    kept = list(range(len(layer_stack(encoder).layers)))
    while len(kept) > count:
        kept = min(([layer for layer in kept if layer != left_out] for left_out in kept), key=loss)
    return kept
