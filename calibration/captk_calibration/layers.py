"""The layers that INT8 applies to: linear layers and convolutions, grouped by the activation that they read."""

import hashlib
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from captk_calibration.graph import values_of

_LEAST_CHANNELS = 32


@dataclass(frozen=True)
class Layer:
    key: str  # From the weights' values, so that it holds when another exporter release names things differently.
    products: tuple[ir.Node, ...]  # Of one activation with weights: MatMuls, such as Q, K and V, or Convs.

    @property
    def activation(self) -> ir.Value:
        value = self.products[0].inputs[0]
        assert value is not None
        return value

    @property
    def convolves(self) -> bool:
        return self.products[0].op_type == "Conv"

    @property
    def weights(self) -> list[np.ndarray]:
        """Each product's, as (channels, outputs). A convolution has a column for each place in each kernel."""
        return [weights for node in self.products if (weights := _matrix(node)) is not None]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A value for each channel, shaped to go with the activation."""
        return values[:, None, None] if self.convolves else values


def _matrix(node: ir.Node) -> np.ndarray | None:
    weights = values_of(node.inputs[1]) if node.op_type in ("MatMul", "Conv") else None
    if weights is not None and node.op_type == "Conv":
        plain = weights.ndim == 4 and node.attributes.get_int("group", 1) == 1
        return weights.swapaxes(0, 1).reshape(weights.shape[1], -1) if plain else None
    return weights if weights is not None and weights.ndim == 2 else None


def find_layers(graph: ir.Graph) -> list[Layer]:
    groups: dict[tuple[ir.Value | None, str], dict[ir.Node, bytes]] = {}
    for node in graph:
        weights = _matrix(node)
        if weights is not None and min(weights.shape) >= _LEAST_CHANNELS and values_of(node.inputs[0]) is None:
            corner = weights[:_LEAST_CHANNELS, -_LEAST_CHANNELS:].tobytes()
            groups.setdefault((node.inputs[0], node.op_type), {})[node] = corner
    layers: dict[str, Layer] = {}
    for corners in groups.values():
        key = hashlib.sha256(b"".join(sorted(corners.values()))).hexdigest()[:12]
        while key in layers:  # One encoder at two sizes.
            key += "+"
        layers[key] = Layer(key, tuple(corners))
    return list(layers.values())
