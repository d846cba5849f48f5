"""Counting the FLOPs of matrix products, convolutions and attention, on tensors that have a shape and no values."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from captk.bench.results import USUAL_BEAM, USUAL_WORDS, Cost, Part
from captk.models.model import CaptionModel


def count(module: nn.Module, *inputs: Tensor) -> tuple[int, Any]:
    """The FLOPs of one call, two to a multiply-add, and its outputs on the meta device. The module is not changed."""
    weights = {name: value.to("meta") for name, value in chain(module.named_parameters(), module.named_buffers())}
    # Written out as two products, attention is counted. The counter does not know the CPU's fused kernel.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        outputs = torch.func.functional_call(module, weights, tuple(tensor.to("meta") for tensor in inputs))
    return counter.get_total_flops(), outputs


def one_photo(size: int) -> Tensor:
    return torch.empty(1, size, size, 3, dtype=torch.uint8)


def parameters(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def model_cost(model: CaptionModel) -> Cost:
    """A caption is one photo through the encoder graph, then a search of the usual length and beam."""
    graph, step = model.encoder, model.step
    encoders = tuple(
        Part(name, count(encoder, one_photo(encoder.size))[0], parameters(encoder))  # type: ignore[arg-type]
        for name, encoder in zip(model.recipe.encoders, graph.encoders, strict=True)
    )
    once, outputs = count(graph, *map(one_photo, graph.sizes))
    memory = outputs[: len(outputs) - len(graph.finding_names)]
    controls = torch.empty(len(model.words)), torch.empty(3, dtype=torch.int32)
    each, _ = count(step, *step.start(1, USUAL_BEAM), *controls, *memory)
    weights = sum(part.parameters for part in encoders) + parameters(step)
    return Cost(
        encoders=encoders,
        memory=Part("fusion and projection, once a photo", once - sum(part.flops for part in encoders), 0),
        step=Part(f"decoder, one step at beam {USUAL_BEAM}", each, parameters(step)),
        caption=Part(f"a caption of {USUAL_WORDS} words", once + USUAL_WORDS * each, weights),
    )
