"""Folding biases and spelled-out batch normalizations into the layers before them.

UFF's layers have no bias. Left apart, it would stand between a quantized layer and its activation.
"""

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from builder.graph.edit import Ops, exposed, producer, tidy
from builder.precision.layers import output_channel_axis

_LAYERS = ("Conv", "ConvTranspose", "Gemm")


def fold_into_layers(graph: gs.Graph) -> None:
    ops, kept = Ops(graph, "fold"), exposed(graph)
    for node in graph.nodes:
        if node.op not in ("Add", "Sub", "Mul"):
            continue
        source, operand = node.inputs
        if isinstance(source, gs.Constant) and node.op != "Sub":
            source, operand = operand, source
        layer = producer(source)
        if not layer or layer.op not in _LAYERS or len(source.outputs) > 1 or source.name in kept:
            continue
        if not all(isinstance(t, gs.Constant) for t in (operand, *layer.inputs[1:])):
            continue
        if layer.attrs.get("beta", 1) != 1 or (
            layer.op != "Conv" and layer.attrs.get("group", 1) > 1
        ):
            continue
        amounts = _per_channel(operand.values, layer)
        if amounts is not None:
            _fold(ops, layer, node.op, amounts)
            result = node.outputs[0]
            node.outputs.clear()
            layer.outputs = [result]
    tidy(graph)


def _per_channel(values: NDArray, layer: gs.Node) -> NDArray | None:
    kernel = layer.inputs[1].shape
    channels = kernel[output_channel_axis(layer)]
    shape = (1,) * (len(kernel) - values.ndim) + values.shape
    fits = len(shape) == len(kernel) and values.size == shape[1] and shape[1] in (1, channels)
    return np.broadcast_to(values.ravel(), channels) if fits else None


def _fold(ops: Ops, layer: gs.Node, op: str, amounts: NDArray) -> None:
    source, kernel, *biases = layer.inputs
    bias = biases[0].values if biases else np.zeros_like(amounts)
    with np.errstate(all="ignore"):
        if op == "Mul":
            gains = amounts.reshape(-1, *[1] * (len(kernel.shape) - 1 - output_channel_axis(layer)))
            kernel = ops.constant(kernel.values * gains, f"{layer.name}/weights")
        bias = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}[op](bias, amounts)
    layer.inputs = [source, kernel, ops.constant(bias, f"{layer.name}/bias")]
