"""Rewrites that keep a graph's results and make it quicker to run."""

import onnx_ir as ir
from onnx_ir.passes import common


def clean_up(model: ir.Model) -> None:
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
