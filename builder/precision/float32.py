"""Which nodes must stay in float32, judged from the graph alone."""

import numpy as np
import onnx_graphsurgeon as gs

from builder.graph.edit import MOVEMENT, producer, sources
from builder.precision.layers import is_weighted

FP16_LARGEST = 65504.0
_FP16_SMALLEST_NORMAL = 2.0**-14
_SCALE_TOLERANCE = 0.005
# Their results can leave FP16's range even when their inputs are ordinary.
_GROWING = frozenset(
    "CumSum Exp Pow Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceProd ReduceSum "
    "ReduceSumSquare Sinh Cosh".split()
)
# Their results are ordinary again, whatever came in.
_BOUNDING = frozenset(
    "Cos Erf GroupNormalization HardSigmoid InstanceNormalization LayerNormalization Log "
    "LpNormalization Sigmoid Sin Softmax Tanh".split()
)
# A rounding error in what these read becomes a whole step, a phase or another pixel.
_EXACTING = frozenset("Ceil Cos Floor Mod Round Sin".split())
QDQ = ("QuantizeLinear", "DequantizeLinear")


def needing_float32(graph: gs.Graph, half: str) -> set[str]:
    """`half` is fp16, or bf16, which has float32's range but even fewer digits."""
    return _shape_arithmetic(graph) | _tail(graph) | _exact(graph) | _out_of_range(graph, half)


def _shape_arithmetic(graph: gs.Graph) -> set[str]:
    from_values = {tensor.name for tensor in graph.inputs}
    names = set()
    for node in graph.nodes:
        reads_values = any(tensor.name in from_values for tensor in sources(node))
        if (reads_values and node.op not in ("Shape", "Size")) or node.op in QDQ:
            from_values.update(tensor.name for tensor in node.outputs)
        else:
            names.add(node.name)
    return names


def _tail(graph: gs.Graph) -> set[str]:
    """What follows the last layers: a decode, where FP16 would round boxes to half a pixel."""
    feeds_layer: set[str] = set()
    names = set()
    for node in reversed(graph.nodes):
        if is_weighted(node) or node.op in QDQ or feeds_layer & {t.name for t in node.outputs}:
            if node.op not in ("Shape", "Size"):
                feeds_layer.update(tensor.name for tensor in sources(node))
        elif not (node.op == "Relu" and (layer := producer(node.inputs[0])) and is_weighted(layer)):
            names.add(node.name)
    return names


def _exact(graph: gs.Graph) -> set[str]:
    """Indices, coordinates and angles, back to the layers that they are computed from."""
    wanted: set[str] = set()
    names = set()
    for node in reversed(graph.nodes):
        to_integer = node.op == "Cast" and np.dtype(node.outputs[0].dtype).kind in "iu"
        feeds_one = any(tensor.name in wanted for tensor in node.outputs)
        if node.op == "GridSample":
            names.add(node.name)
            wanted.add(node.inputs[1].name)
        elif (node.op in _EXACTING or to_integer or feeds_one) and not is_weighted(node):
            names.add(node.name)
            wanted.update(t.name for t in node.inputs if t.dtype == np.float32)
    return names


def _out_of_range(graph: gs.Graph, half: str) -> set[str]:
    """From each node that can leave the range, up to the one that brings its values back."""
    wide: set[str] = set()
    names = set()
    for node in graph.nodes:
        # A layer takes its activations in FP16 anyway: a model whose squares feed one is rare,
        # and the check finds it.
        read = node.inputs[1:2] if is_weighted(node) else node.inputs
        inherits = any(t.name in wide for t in read) and not _is_attention(node)
        starts = _is_position(node) or (half == "fp16" and _can_overflow(node))
        if starts or inherits:
            names.add(node.name)
            normalizes = node.op == "Div" and node.inputs[1].name in wide
            if node.op not in _BOUNDING and not normalizes:
                wide.update(t.name for t in node.outputs if t.dtype == np.float32)
    return names


def _is_attention(node: gs.Node) -> bool:
    source = producer(node.inputs[1]) if node.op == "MatMul" else None
    return source is not None and source.op != "DequantizeLinear"


def _is_position(node: gs.Node) -> bool:
    return node.op == "Cast" and node.inputs[0].dtype in (np.int32, np.int64)


def _can_overflow(node: gs.Node) -> bool:
    if node.op in _GROWING or (node.op == "Mul" and node.inputs[0] is node.inputs[1]):
        return True
    constants = [t.values for t in node.inputs if isinstance(t, gs.Constant)]
    floats = [values for values in constants if values.dtype == np.float32 and values.size]
    if node.op in QDQ:
        scales = node.inputs[1].values if isinstance(node.inputs[1], gs.Constant) else np.ones(1)
        with np.errstate(over="ignore"):
            return bool((abs(scales.astype(np.float16) - scales) > _SCALE_TOLERANCE * scales).any())
    for values in floats:
        largest = max(values.max(), -values.min())
        # An epsilon that rounds to zero no longer guards the division it was put there for.
        vanishes = 0 < largest < _FP16_SMALLEST_NORMAL and node.op not in MOVEMENT
        if largest > FP16_LARGEST or (vanishes and not _is_bias(node, values)):
            return True
    return False


def _is_bias(node: gs.Node, values: np.ndarray) -> bool:
    return is_weighted(node) and values.ndim == 1
