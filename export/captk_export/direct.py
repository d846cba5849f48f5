"""Handing a traced program to the ONNX exporter as it is.

The exporter would trace it twice more, to break up operators that it cannot translate and to undo writes in place.
That is half of an export's time, and most models need only the few rewrites here.
"""

from collections.abc import Callable
from unittest.mock import patch

import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from captk_engines.progress import log

aten = torch.ops.aten
_SAME = (aten.alias, aten.contiguous, aten.detach, aten.detach_, aten.lift_fresh_copy, aten.to)
_RESHAPES = (aten.flatten, aten.reshape, aten.unflatten)
_OTHER_NAMES = {aten.__and__.Tensor: aten.bitwise_and.Tensor, aten.__or__.Tensor: aten.bitwise_or.Tensor}


def translate_directly(program: ExportedProgram, translate: Callable[[], ir.Model]) -> ir.Model:
    """A program that writes in place, or has an operator that the exporter lacks, goes the long way."""
    schemas = (getattr(node.target, "_schema", None) for node in program.graph.nodes)
    if not any(schema.is_mutable and schema.name != "aten::detach_" for schema in schemas if schema):
        _simplify(program)
        try:
            with patch.object(program, "run_decompositions", lambda *_: program):
                return translate()
        except torch.onnx.errors.OnnxExporterError as error:
            log.debug(f"tracing again, to break up operators: {error.__cause__}")
    return translate()


def _simplify(program: ExportedProgram) -> None:
    graph = program.graph
    extents = {
        str(size): (node, axis)
        for node in reversed(graph.find_nodes(op="placeholder"))
        for axis, size in enumerate(node.meta["val"].shape)
        if isinstance(size, torch.SymInt)
    }
    for node in list(graph.nodes):
        kind = getattr(node.target, "overloadpacket", None)
        if kind is aten.to and node.meta["val"].dtype != node.all_input_nodes[0].meta["val"].dtype:
            node.target, node.args = aten._to_copy.default, node.args[:1]
            node.kwargs = {"dtype": node.meta["val"].dtype}
        elif kind in _SAME or (kind is aten.dropout and not node.args[2]):
            _pass_over(node)
        elif kind in _RESHAPES:
            _spell_out(node, extents)
        elif node.target in _OTHER_NAMES:
            node.target = _OTHER_NAMES[node.target]
        elif kind is aten.mT:  # It would become an Einsum.
            node.target, node.args = aten.transpose.int, (node.args[0], -2, -1)
        elif kind is aten.rsub and len(node.args) == 2 and not node.kwargs:
            node.target, node.args = aten.sub.Tensor, node.args[::-1]
        elif node.target is aten.conv2d.padding and len(node.args) <= 4 and not node.kwargs:  # With no padding.
            node.target = aten.conv2d.default
    program.graph_module.recompile()


def _pass_over(node: Node) -> None:
    node.replace_all_uses_with(node.all_input_nodes[0])
    node.graph.erase_node(node)


def _spell_out(node: Node, extents: dict[str, tuple[Node, int]]) -> None:
    """Give the result's shape in full. The exporter would work it out from the input's, at run time."""
    sizes = [size if isinstance(size, int) or str(size) in extents else -1 for size in node.meta["val"].shape]
    if sum(isinstance(size, int) and size < 0 for size in sizes) > 1:
        return

    def extent(size: torch.SymInt) -> Node:
        with node.graph.inserting_before(node):
            found = node.graph.call_function(aten.sym_size.int, extents[str(size)])
        found.meta = {"val": size}
        return found

    shape = [size if isinstance(size, int) else extent(size) for size in sizes]
    node.target, node.args, node.kwargs = aten.reshape.default, (node.args[0], shape), {}
