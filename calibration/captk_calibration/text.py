"""The text graph in 8 bits.

Only its weights are rounded here, so it needs no texts to calibrate on. OpenVINO and ONNX Runtime both round the
activations as they run, in small groups, and multiply in INT8.
"""

import numpy as np
import onnx_ir as ir

from captk_calibration.graph import F32, constant, follow, insert, values_of
from captk_calibration.layers import find_layers
from captk_calibration.smoothing import LEVELS


def pack_text_graph(model: ir.Model) -> None:
    graph = model.graph
    for layer in find_layers(graph):
        for product, weights in zip(layer.products, layer.weights, strict=True):
            levels, scales = _rounded(weights, axis=0)
            stored = [
                constant(graph, f"{layer.key}.weights", levels),
                constant(graph, f"{layer.key}.scales", scales[0]),
            ]
            product.replace_input_with(1, insert(product, "DequantizeLinear", stored, F32, axis=1))
    for node in list(graph):
        table = values_of(node.inputs[0]) if node.op_type == "Gather" else None
        if table is not None and table.ndim == 2 and table.dtype == np.float32:
            _pack_table(graph, node, table)


def _pack_table(graph: ir.Graph, gather: ir.Node, table: np.ndarray) -> None:
    """The tokens' vectors are a fifth of the weights. Only the rows that a text has are unpacked."""
    (levels, scales), ids = _rounded(table, axis=1), gather.inputs[1]
    assert ids is not None
    factors = insert(gather, "Gather", [constant(graph, "table.scales", scales), ids], F32)
    gather.replace_input_with(0, constant(graph, "table.weights", levels))
    gather.outputs[0].dtype = ir.DataType.INT8
    follow(follow(gather.outputs[0], "Cast", [], F32, to=int(F32)), "Mul", [factors], F32)


def _rounded(weights: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    scales = np.abs(weights).max(axis, keepdims=True).clip(min=2.0**-20) / LEVELS
    return np.round(weights / scales).astype(np.int8), scales
