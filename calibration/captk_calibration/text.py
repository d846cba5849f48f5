"""The text graph in 8 bits. Only its weights are rounded, so it needs no texts to calibrate on."""

import numpy as np
import onnx_ir as ir

from captk_calibration.graph import F32, constant, follow, insert, values_of
from captk_calibration.int8 import pack_weights
from captk_calibration.layers import find_layers
from captk_calibration.smoothing import LEVELS


def pack_text_graph(model: ir.Model) -> None:
    pack_weights(model, {layer.key for layer in find_layers(model.graph)})
    for node in list(model.graph):
        table = values_of(node.inputs[0]) if node.op_type == "Gather" else None
        if table is not None and table.ndim == 2 and table.dtype == np.float32:
            _pack_table(model.graph, node, table)


def _pack_table(graph: ir.Graph, gather: ir.Node, table: np.ndarray) -> None:
    """The tokens' vectors are a fifth of the weights. Only the rows that a text has are unpacked."""
    scales = np.abs(table).max(1, keepdims=True).clip(min=2.0**-20) / LEVELS
    ids = gather.inputs[1]
    assert ids is not None
    factors = insert(gather, "Gather", [constant(graph, "table.scales", scales), ids], F32)
    gather.replace_input_with(0, constant(graph, "table.weights", np.round(table / scales).astype(np.int8)))
    gather.outputs[0].dtype = ir.DataType.INT8
    follow(follow(gather.outputs[0], "Cast", [], F32, to=int(F32)), "Mul", [factors], F32)
