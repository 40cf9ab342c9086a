"""Models that arrive with Q/DQ: they keep it, if TensorRT can take it."""

import numpy as np
import onnx_graphsurgeon as gs

from builder.errors import InputError
from builder.graph.edit import describe, producer
from builder.graph.trace import trace
from builder.precision.float32 import QDQ

_INTEGER_OPERATORS = ("QLinear", "ConvInteger", "MatMulInteger", "DynamicQuantizeLinear")
_REMEDY = "Build from the float model with precision=int8, or quantize it symmetrically, to int8."


def check_existing_quantization(graph: gs.Graph) -> bool:
    """Whether the graph has Q/DQ. Refuses what TensorRT would, naming the node."""
    for node in graph.nodes:
        if node.op.startswith(_INTEGER_OPERATORS):
            raise InputError(f"TensorRT does not support {describe(node)}. {_REMEDY}")
    nodes = [node for node in graph.nodes if node.op in QDQ]
    traced = trace(graph, {}) if nodes else None
    for node in nodes:
        assert traced is not None
        levels = node.outputs[0] if node.op == "QuantizeLinear" else node.inputs[0]
        if fault := _fault(node, traced[levels].dtype):
            raise InputError(f"TensorRT cannot take {describe(node)}: {fault}. {_REMEDY}")
    return bool(nodes)


def _fault(node: gs.Node, levels: np.dtype | None) -> str | None:
    source, scale, *zero = (tensor for tensor in node.inputs if tensor.name)
    if not all(isinstance(tensor, gs.Constant) for tensor in (scale, *zero)):
        return "its scale and zero point must be constants"
    if zero and isinstance(zero[0].dtype, np.dtype) and zero[0].values.any():
        return "its zero point is not 0"
    if levels is not None and levels.name in ("uint8", "int16", "uint16", "int32"):
        return f"it uses {levels}, not int8 or fp8"
    if not (np.isfinite(scale.values) & (scale.values > 0)).all():
        return "its scales must all be positive"
    if node.op == "DequantizeLinear" and (quantize := producer(source)):
        source = quantize.inputs[0]
    if scale.values.size > 1 and not isinstance(source, gs.Constant):
        return "only weights may have a scale for each channel"
    return None
