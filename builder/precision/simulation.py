"""A lowered graph as a float32 one that rounds, and overflows, where the engine will.

ONNX Runtime on the CPU computes FP16 operators in float32, which hides an overflow, and it has no
BF16 convolution at all.
"""

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto
from onnx_graphsurgeon.exporters.onnx_exporter import dtype_to_onnx

from builder.graph.edit import MOVEMENT, Ops, producer, tidy
from builder.graph.widen import is_half, widen
from builder.precision.lowering import LARGEST_LEVEL

# Their results are no larger than their inputs, and a fused kernel does not round them either.
_SHRINKING = frozenset({"DequantizeLinear", "HardSigmoid", "Sigmoid", "Softmax", "Tanh"})


def simulate(graph: gs.Graph) -> gs.Graph:
    """Changes the graph, and returns it."""
    _fold_quantized_weights(graph)
    rounded = [
        (node, index, dtype_to_onnx(tensor.dtype))
        for node in graph.nodes
        if node.op not in MOVEMENT | _SHRINKING
        for index, tensor in enumerate(node.outputs)
        if is_half(tensor.dtype)
    ]
    widen(graph)
    ops = Ops(graph, "round")
    for node, index, half in rounded:
        result, exact = node.outputs[index], ops.variable("round/exact", np.float32)
        node.outputs[index] = exact
        ops.node("Cast", [ops("Cast", exact, to=half)], [result], to=TensorProto.FLOAT)
    return tidy(graph)


def _fold_quantized_weights(graph: gs.Graph) -> None:
    """ONNX Runtime would redo this for every sample, and its fastest kernels need constants."""
    for node in graph.nodes:
        quantize = producer(node.inputs[0]) if node.op == "DequantizeLinear" else None
        if not quantize or quantize.op != "QuantizeLinear" or len(quantize.inputs) < 3:
            continue
        if not all(isinstance(tensor, gs.Constant) for tensor in quantize.inputs):
            continue
        weights, scales, zeros = (tensor.values for tensor in quantize.inputs)
        if scales.ndim > 1 or node.inputs[1] is not quantize.inputs[1]:
            continue
        shape = [1] * weights.ndim
        if scales.size > 1:
            shape[quantize.attrs.get("axis", 1)] = -1
        scales = scales.astype(np.float32).reshape(shape)
        levels = weights.astype(np.float32) / scales
        if zeros.dtype == np.int8:
            levels = np.clip(np.rint(levels), -128, 127)
        else:
            largest = LARGEST_LEVEL["fp8"]
            levels = np.clip(levels, -largest, largest).astype(zeros.dtype).astype(np.float32)
        result = node.outputs[0]
        result.to_constant(levels * scales)
        result.inputs.clear()
    tidy(graph)
