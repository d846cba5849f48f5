"""Finding the layers that INT8 harms the most for the time that it saves."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from captk_calibration.graph import F32, constant, graph_bytes, insert
from captk_calibration.layers import find_layers
from captk_calibration.record import LayerRange
from captk_calibration.smoothing import LEVELS
from captk_engines.backends.onnxruntime import cpu_session
from captk_engines.progress import progress

ERROR_BUDGET = 0.02  # On the summed relative squared error of the features, from rounding activations.


def measure_errors(
    model: ir.Model, ranges: Mapping[str, LayerRange], feed: Mapping[str, np.ndarray], outputs: Sequence[str]
) -> dict[str, float]:
    """The relative squared error of the encoder's `outputs` when one layer's input is rounded, for each layer.

    Each layer gets a switch, so that one session serves for all.
    """
    graph = model.graph
    layers = [layer for layer in find_layers(graph) if layer.key in ranges]
    switches = ir.val("switches", F32, [len(layers)])
    graph.inputs.append(switches)
    limits = [constant(graph, "limit", np.array(sign * LEVELS, np.float32)) for sign in (-1, 1)]
    for index, layer in enumerate(layers):
        first, exact = layer.products[0], layer.activation
        centre, step = (constant(graph, layer.key, layer.spread(values)) for values in ranges[layer.key].unpack()[:2])
        switch = insert(first, "Gather", [switches, constant(graph, layer.key, np.array(index))], F32)
        levels = insert(first, "Div", [insert(first, "Sub", [exact, centre], F32), step], F32)
        value = insert(first, "Clip", [insert(first, "Round", [levels], F32), *limits], F32)
        for op, other in (("Mul", step), ("Add", centre), ("Sub", exact), ("Mul", switch), ("Add", exact)):
            value = insert(first, op, [value, other], F32)
        for product in layer.products:
            product.replace_input_with(0, value)
    session = cpu_session(graph_bytes(model))

    def run(on: np.ndarray) -> list[np.ndarray]:
        return session.run(outputs, {**feed, "switches": on})

    reference = run(np.zeros(len(layers), np.float32))

    def error(on: np.ndarray) -> float:
        return float(np.mean([((a - b) ** 2).sum() / (b**2).sum() for a, b in zip(run(on), reference, strict=True)]))

    rows = progress(np.eye(len(layers), dtype=np.float32), "finding sensitive layers", unit="layer")
    return {layer.key: error(on) for layer, on in zip(layers, rows, strict=True)}


def sensitive_layers(errors: Mapping[str, float], costs: Mapping[str, float]) -> Sequence[str]:
    """The layers to keep in higher precision, worst for its cost first, until the rest's errors fit the budget."""
    kept, remaining = [], sum(errors.values())
    for key in sorted(errors, key=lambda key: errors[key] / costs[key], reverse=True):
        if remaining <= ERROR_BUDGET:
            break
        kept.append(key)
        remaining -= errors[key]
    return kept
