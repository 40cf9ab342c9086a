"""A final graph as older releases need it: in float32 throughout, and at opset 17."""

import numpy as np
import onnx_graphsurgeon as gs

from builder.backend.weak_typing import Types
from builder.errors import InputError
from builder.graph.attach import INPUT_PREFIX
from builder.graph.edit import MOVEMENT, Ops, declare_opset, describe, producer, tidy
from builder.graph.simplify import remove_no_ops
from builder.graph.widen import is_half, widen
from builder.precision.float32 import QDQ

_LEGACY_OPSET = 17
# Attributes that came later, with the value that means what the operator always did.
_LATER = {"saturate": 1, "antialias": 0, "keep_aspect_ratio_policy": "stretch", "block_size": 0}
_LATER |= {"noop_with_empty_axes": 0, "output_dtype": 0}


def weaken(graph: gs.Graph) -> Types:
    """Take the 16-bit types out, and return what TensorRT must be told in their place."""
    results = [(node, tensor) for node in graph.nodes for tensor in node.outputs]
    free = _on_the_way_to_half(graph)
    float32 = [t.name for node, t in results if t.dtype == np.float32 and t.name not in free]
    half = any(is_half(tensor.dtype) for node, tensor in results)
    int8 = any(node.op == "DequantizeLinear" for node in graph.nodes)
    widen(graph)
    remove_no_ops(graph)
    others = graph.tensors().keys() - float32
    return Types(half, int8, tuple(sorted(float32)), tuple(sorted(others)))


def _on_the_way_to_half(graph: gs.Graph) -> set[str]:
    """TensorRT moves a Q back across these, and fails if they are held to float32."""
    names: set[str] = set()
    for node in reversed(graph.nodes):
        result = node.outputs[0]
        onward = [reader.outputs[0] for reader in result.outputs]
        passes_on = bool(onward) and all(is_half(t.dtype) or t.name in names for t in onward)
        prepares_input = node.name.startswith(f"{INPUT_PREFIX}/")
        if passes_on and (node.op in MOVEMENT or prepares_input):
            names.add(result.name)
    casts = {node.outputs[0].name for node in graph.nodes if node.op == "Cast"}
    return names | casts


def spell_out_newer_operators(graph: gs.Graph) -> None:
    """Before lowering, so that the rules on float32 see a normalization's squares."""
    ops = Ops(graph, "legacy")
    for node in list(graph.nodes):
        x = node.inputs[0] if node.inputs else None
        if node.op == "HardSwish":
            node.op, node.inputs = "Mul", [x, ops("HardSigmoid", x, alpha=1 / 6, beta=0.5)]
        elif node.op == "Gelu":
            if node.attrs.pop("approximate", "none") == "tanh":
                cubic = ops("Mul", ops("Pow", x, 3.0), 0.044715)
                step = ops("Tanh", ops("Mul", ops("Add", x, cubic), (2 / np.pi) ** 0.5))
            else:
                step = ops("Erf", ops("Mul", x, 0.5**0.5))
            node.op, node.inputs = "Mul", [ops("Mul", x, 0.5), ops("Add", step, 1.0)]
        elif node.op == "LayerNormalization" and node.attrs.get("axis", -1) < 0:
            axes = list(range(node.attrs.get("axis", -1), 0))
            centred = ops("Sub", x, ops("ReduceMean", x, axes))
            variance = ops("ReduceMean", ops("Pow", centred, 2.0), axes)
            deviation = ops("Sqrt", ops("Add", variance, node.attrs.get("epsilon", 1e-5)))
            scaled = ops("Mul", ops("Div", centred, deviation), node.inputs[1])
            node.op, node.inputs = "Add", [scaled, (*node.inputs, ops.constant(0.0))[2]]
            node.attrs.clear()
    tidy(graph)


def lower_opset(graph: gs.Graph) -> None:
    for scope in (graph, *graph.subgraphs(recursive=True)):
        for node in scope.nodes:
            if not node.domain:
                _lower_node(node)
    declare_opset(graph, _LEGACY_OPSET)
    tidy(graph)


def _lower_node(node: gs.Node) -> None:
    for name, usual in _LATER.items():
        if node.op != "ReduceSum" and node.attrs.pop(name, usual) != usual:
            raise _too_new(node, f"its {name}")
    if node.op in ("Conv", "ConvTranspose") and "kernel_shape" not in node.attrs:
        weights = node.inputs[1]  # behind Q/DQ, the parser does not look at their shape
        while (source := producer(weights)) and source.op in QDQ:
            weights = source.inputs[0]
        if isinstance(weights, gs.Constant):
            node.attrs["kernel_shape"] = list(weights.shape[2:])
    elif node.op == "Split":
        node.attrs.pop("num_outputs", None)
    elif node.op == "GridSample" and node.attrs.get("mode") in ("linear", "cubic"):
        node.attrs["mode"] = f"bi{node.attrs['mode']}"
    elif node.op.startswith("Reduce") and node.op != "ReduceSum" and len(node.inputs) > 1:
        axes = node.inputs.pop()
        if isinstance(axes, gs.Constant):
            node.attrs["axes"] = axes.values.tolist()
        elif axes.name:
            raise _too_new(node, "axes that are computed")
    elif (node.op == "Resize" and "axes" in node.attrs) or (
        node.op == "Pad" and len(node.inputs) > 3
    ):
        raise _too_new(node, "its axes")


def _too_new(node: gs.Node, what: str) -> InputError:
    return InputError(
        f"TensorRT 8 parses opset {_LEGACY_OPSET}, in which {describe(node)} cannot have {what}. "
        f"Export the model with opset {_LEGACY_OPSET}."
    )
