"""Keeping arithmetic with a constant apart from a Q that follows it.

TensorRT 8.5 fuses the two as if they were DQ and Q, into a plain reformat, and the arithmetic is
lost. A LeakyRelu of slope 1 stands between them: it changes no value, and a Q is not moved across
it, as it would be across a Max.
"""

import onnx_graphsurgeon as gs

from builder.graph.edit import MOVEMENT, Ops, producer, tidy
from builder.precision.layers import is_weighted

_SCALING = frozenset({"Add", "BatchNormalization", "Div", "Mul", "Sub"})
_CROSSED_BY_Q = MOVEMENT - {"Relu"} | {"Resize"}


def guard_quantization(graph: gs.Graph) -> None:
    ops, pending = Ops(graph, "guard"), [n for n in graph.nodes if n.op == "QuantizeLinear"]
    guarded: dict[str, gs.Tensor] = {}
    seen: set[str] = set()
    while pending:
        reader = pending.pop()
        for index, tensor in enumerate(reader.inputs[: None if reader.op == "Concat" else 1]):
            if (node := producer(tensor)) is None:
                continue
            if node.op in _CROSSED_BY_Q and node.name not in seen:
                seen.add(node.name)
                pending.append(node)
            elif _scales_by_itself(node):
                if tensor.name not in guarded:
                    guarded[tensor.name] = ops("LeakyRelu", tensor, alpha=1.0)
                reader.inputs[index] = guarded[tensor.name]
    tidy(graph)


def _scales_by_itself(node: gs.Node) -> bool:
    """And not as the end of a weighted layer, which it would be folded into."""
    sources = [producer(tensor) for tensor in node.inputs if isinstance(tensor, gs.Variable)]
    if node.op not in _SCALING or len(sources) != 1:
        return False
    return sources[0] is None or not is_weighted(sources[0])
