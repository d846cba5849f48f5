"""Writing INT8 into a graph as QuantizeLinear and DequantizeLinear pairs around its layers."""

from collections.abc import Container, Mapping

import ml_dtypes
import numpy as np
import onnx_ir as ir
from onnxruntime.quantization.quant_utils import quantize_nparray

from captk_calibration.graph import F32, constant, follow, insert, values_of
from captk_calibration.layers import Layer, find_layers
from captk_calibration.record import LayerRange
from captk_calibration.smoothing import LEVELS

_LEAST_HALVED = 2**15


def to_int8(model: ir.Model, ranges: Mapping[str, LayerRange], signed: bool) -> int:
    """Quantise the layers that have a range, and return how many those were.

    Every zero point is 0. TensorRT takes `signed` activations alone; x86 multiplies unsigned ones by signed weights.
    """
    layers = [layer for layer in find_layers(model.graph) if layer.key in ranges]
    for layer in layers:
        _quantise(model.graph, layer, ranges[layer.key], signed or layer.convolves)
    return len(layers)


def pack_weights(model: ir.Model, keys: Container[str]) -> None:
    """Store these layers' weights in 8 bits, and leave their inputs alone: reading the weights is all their time.

    OpenVINO unpacks them as it multiplies. ONNX Runtime does so once, on loading, which it would not for a
    DequantizeLinear.
    """
    for layer in find_layers(model.graph):
        for product, weights in zip(layer.products, layer.weights, strict=True) if layer.key in keys else ():
            scales = np.abs(weights).max(0, keepdims=True).clip(min=2.0**-20) / LEVELS
            levels = constant(model.graph, f"{layer.key}.weights", np.round(weights / scales).astype(np.int8))
            unpacked = insert(product, "Cast", [levels], F32, to=int(F32))
            factors = constant(model.graph, f"{layer.key}.scales", scales.astype(np.float32))
            product.replace_input_with(1, insert(product, "Mul", [unpacked, factors], F32))


def halve_weights(model: ir.Model) -> None:
    """Store in 16 bits the large constants that are still FP32. Runtimes widen them on loading.

    FP16 is for what it holds exactly. Other weights become BF16, which a CPU that has it rounds them to anyway. A
    table may hold ids, so it is never rounded.
    """
    graph = model.graph
    for value in list(graph.initializers.values()):
        exact = values_of(value)
        if exact is None or exact.dtype != np.float32 or exact.size < _LEAST_HALVED or not value.uses():
            continue
        with np.errstate(all="ignore"):
            halved = exact.astype(np.float16)
        if not np.array_equal(halved, exact):
            if not all(user.op_type in ("MatMul", "Gemm", "Conv") and index == 1 for user, index in value.uses()):
                continue
            halved = exact.astype(ml_dtypes.bfloat16)
        widened = insert(graph[0], "Cast", [constant(graph, f"{value.name}.half", halved)], F32, to=int(F32))
        value.replace_all_uses_with(widened)


def _quantise(graph: ir.Graph, layer: Layer, own: LayerRange, signed: bool) -> None:
    def named(role: str, values: np.ndarray) -> ir.Value:
        return constant(graph, f"{layer.key}.{role}", values)

    # level = round(x * gain + offset) * scale. The constants are ones that BF16 and FP16 hold exactly.
    centre, step, mean = own.unpack()
    scale = np.float32(2 ** np.round(np.log2(np.median(step))))
    gain = (scale / step).astype(ml_dtypes.bfloat16).astype(np.float32)
    offset = np.round((0 if signed else LEVELS + 1) - centre * gain / scale) * scale
    offset = offset.astype(ml_dtypes.bfloat16).astype(np.float32)

    first, kind = layer.products[0], ir.DataType.INT8 if signed else ir.DataType.UINT8
    grid = [named("scale", np.array(scale)), named("zero", np.zeros((), kind.numpy()))]
    value = insert(first, "Mul", [layer.activation, named("gain", layer.spread(gain))], F32)
    if not layer.convolves:
        value = insert(first, "Add", [value, named("offset", offset)], F32)
    value = insert(first, "DequantizeLinear", [insert(first, "QuantizeLinear", [value, *grid], kind), *grid], F32)

    for product in layer.products:
        weights = values_of(product.inputs[1])
        assert weights is not None
        axis = 0 if layer.convolves else 1  # Of the outputs.
        smoothed = weights / (layer.spread(gain) if layer.convolves else gain[:, None])
        peaks = np.abs(smoothed).max(tuple(other for other in range(weights.ndim) if other != axis), keepdims=True)
        scales = (peaks / LEVELS).clip(min=2.0**-20).astype(np.float16).astype(np.float32)
        levels = quantize_nparray(int(ir.DataType.INT8), smoothed, scales, np.int8(0), -LEVELS, LEVELS)
        scales = scales.ravel()
        stored = [named("weights", levels), named("scales", scales), named("zeros", np.zeros(len(scales), np.int8))]
        product.replace_input_with(0, value)
        product.replace_input_with(1, insert(product, "DequantizeLinear", stored, F32, axis=axis))
        if not layer.convolves:
            # This undoes the offset, and makes the layer exact for its mean input despite the rounded weights.
            found = ((mean * gain + offset).astype(np.float64) @ levels) * scales
            _add_bias(
                graph, product, (mean.astype(np.float64) @ weights - found).astype(np.float32), f"{layer.key}.bias"
            )


def _add_bias(graph: ir.Graph, product: ir.Node, correction: np.ndarray, name: str) -> None:
    """Merged with the layer's own bias where it has one, so that runtimes add it before they round the result."""
    result = product.outputs[0]
    if len(result.uses()) == 1 and not result.is_graph_output():
        ((user, index),) = result.uses()
        bias = values_of(user.inputs[1 - index]) if user.op_type == "Add" else None
        if bias is not None and bias.shape == correction.shape:
            user.replace_input_with(1 - index, constant(graph, name, bias + correction))
            return
    follow(result, "Add", [constant(graph, name, correction)], F32)
