"""Bundles in which one output of one graph is wrong, as a runtime with a faulty kernel would make it."""

import shutil

import numpy as np
import onnx
from msgspec.structs import replace

from captk.store.names import MOST_WORDS
from captk_engines.bundles.bundle import editing

FAULTS = [
    ("encoder", "names", "Add", [1] + [0] * (2 * MOST_WORDS + 1)),  # The first word of each phrase.
    ("encoder", "name_lengths", "Add", 1),
    ("encoder", "confidence", "Mul", 0),
    ("encoder", "tags", "Add", 1),
    ("encoder", "vector", "Mul", 0),
    ("encoder", "vector", "Mul", np.nan),
    ("step", "done", "Add", 1),
]


def with_fault(bundle, folder, role, output, operator, operand):
    with editing(shutil.copytree(bundle, folder)) as edit:
        fp32 = edit.bundle.manifest.fp32
        model = onnx.load(edit.bundle.file(getattr(fp32, role)))
        for node in model.graph.node:
            for names in (node.input, node.output):
                names[:] = ["right" if name == output else name for name in names]
        kind = next(value.type.tensor_type.elem_type for value in model.graph.output if value.name == output)
        model.graph.initializer.append(onnx.helper.make_tensor("operand", kind, np.shape(operand), np.ravel(operand)))
        model.graph.node.append(onnx.helper.make_node(operator, ["right", "operand"], [output]))
        edit.put_variant(replace(fp32, **{role: edit.add_file(f"{role}.onnx", model.SerializeToString())}))
    return folder
