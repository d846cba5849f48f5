"""Rewrites that keep a graph's results and make it quicker to run."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common


def clean_up(model: ir.Model) -> None:
    _fold_weights(model.graph)
    common.RemoveUnusedNodesPass()(model)
    # The exporter's notes hold stack traces, with the user's paths in them.
    common.ClearMetadataAndDocStringPass()(model)
    for node in model.graph:
        for value in (*node.inputs, *node.outputs):
            if value is not None:
                value.metadata_props.clear()
                if value.producer() and not value.is_graph_output():
                    value.shape = None  # They carry the tracer's own names for batch and beam.
    model.metadata_props.clear()


def _fold_weights(graph: ir.Graph) -> None:
    """The exporter leaves tied and packed weights behind a Transpose or Split, where no quantiser would find them."""
    for node in list(graph):
        inputs = [value.const_value for value in node.inputs if value is not None and value.const_value is not None]
        if node.op_type not in ("Transpose", "Split") or len(inputs) < len(node.inputs):
            continue
        weights = inputs[0].numpy()
        if node.op_type == "Transpose":
            parts = [weights.transpose(node.attributes.get_ints("perm"))]
        elif len(inputs) == 2:
            parts = np.split(weights, np.cumsum(inputs[1].numpy())[:-1], node.attributes.get_int("axis", 0))
        else:
            continue
        for output, part in zip(node.outputs, parts, strict=True):
            folded = ir.val(f"{output.name}_folded", const_value=ir.tensor(np.ascontiguousarray(part)))
            graph.register_initializer(folded)
            output.replace_all_uses_with(folded)
