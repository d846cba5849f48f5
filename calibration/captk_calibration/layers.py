"""The linear layers of a graph, grouped by the activation that they read: these are what INT8 is applied to."""

import hashlib
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from captk_calibration.graph import values_of

_LEAST_CHANNELS = 32


@dataclass(frozen=True)
class Layer:
    key: str  # From the weights' values, so that it holds when another exporter release names things differently.
    products: tuple[ir.Node, ...]  # MatMuls of one activation with (channels, outputs) weights, such as Q, K and V.

    @property
    def activation(self) -> ir.Value:
        value = self.products[0].inputs[0]
        assert value is not None
        return value

    @property
    def weights(self) -> list[np.ndarray]:
        return [weights for node in self.products if (weights := values_of(node.inputs[1])) is not None]


def find_layers(graph: ir.Graph) -> list[Layer]:
    groups: dict[ir.Value, list[ir.Node]] = {}
    keys: dict[ir.Value, list[bytes]] = {}
    for node in graph:
        if node.op_type == "MatMul" and (activation := node.inputs[0]) is not None and values_of(activation) is None:
            weights = values_of(node.inputs[1])
            if weights is not None and weights.ndim == 2 and min(weights.shape) >= _LEAST_CHANNELS:
                groups.setdefault(activation, []).append(node)
                keys.setdefault(activation, []).append(weights[:_LEAST_CHANNELS, -_LEAST_CHANNELS:].tobytes())
    layers: dict[str, Layer] = {}
    for activation, products in groups.items():
        key = hashlib.sha256(b"".join(sorted(keys[activation]))).hexdigest()[:12]
        while key in layers:  # One encoder at two sizes.
            key += "+"
        layers[key] = Layer(key, tuple(products))
    return list(layers.values())
