"""A lowered graph as a float32 one that rounds, and overflows, where the engine will.

ONNX Runtime on the CPU computes FP16 operators in float32, which hides an overflow, and it has no
BF16 convolution at all.
"""

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto
from onnx_graphsurgeon.exporters.onnx_exporter import dtype_to_onnx

from builder.graph.edit import MOVEMENT, Ops, replace_uses, tidy
from builder.graph.widen import is_half, widen

# Their results are no larger than their inputs, and a fused kernel does not round them either.
_SHRINKING = frozenset({"DequantizeLinear", "HardSigmoid", "Sigmoid", "Softmax", "Tanh"})
_FEW = 4096


def simulate(graph: gs.Graph) -> gs.Graph:
    """Changes the graph, and returns it."""
    rounded = [
        (node, index, dtype_to_onnx(tensor.dtype))
        for node in graph.nodes
        if node.op not in MOVEMENT | _SHRINKING
        for index, tensor in enumerate(node.outputs)
        if is_half(tensor.dtype)
    ]
    ops = Ops(graph, "round")
    # ONNX Runtime widens these faster than NumPy does, and for a huge model one at a time.
    weights = [
        t
        for t in graph.tensors().values()
        if isinstance(t, gs.Constant) and t.dtype == np.float16 and t.values.size > _FEW
    ]
    widen(graph, {tensor.name for tensor in weights})
    for tensor in weights:
        _read_as_float32(ops, tensor)
    for node, index, half in rounded:
        result, exact = node.outputs[index], ops.variable("round/exact", np.float32)
        node.outputs[index] = exact
        ops.node("Cast", [ops("Cast", exact, to=half)], [result], to=TensorProto.FLOAT)
    return tidy(graph)


def _read_as_float32(ops: Ops, weights: gs.Constant) -> None:
    widened = ops.variable("round/weights", np.float32)
    replace_uses(weights, widened)
    ops.node("Cast", [weights], [widened], to=TensorProto.FLOAT)
