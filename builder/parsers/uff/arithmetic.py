"""Constants, elementwise operations and reductions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto

from builder.parsers.uff.network import MOST_DIMENSIONS, Network, Value
from builder.parsers.uff.nodes import Node

Function = Callable[[Network, gs.Tensor], gs.Tensor]


def _operator(op: str, *constants: Any) -> Function:
    return lambda net, x: net(op, x, *constants)


def _same_names(words: str) -> dict[str, str]:
    return {word: word.title() for word in words.split()}


_BINARY = _same_names("add sub mul div min max pow")
_REDUCTIONS = _same_names("sum prod max min mean")
_UNARY = {
    word: _operator(op)
    for word, op in _same_names(
        "neg exp log abs sqrt sin cos tan sinh cosh asin acos atan asinh acosh atanh ceil floor"
    ).items()
}
_UNARY["rsqrt"] = lambda net, x: net("Reciprocal", net("Sqrt", x))
_UNARY["square"] = lambda net, x: net("Mul", x, x)
_ACTIVATIONS = {
    word: _operator(op)
    for word, op in _same_names("relu sigmoid tanh elu selu softsign softplus").items()
}
_ACTIVATIONS["relu6"] = _operator("Clip", 0.0, 6.0)


def const(net: Network, node: Node) -> Value:
    """Floats become float32, and integers int64, which ONNX's shapes and indices are."""
    dtype, shape, blob = node.dtype(), node.integers("shape", ()), node.blob("values")
    if dtype is None or (shape == [0] and not blob):
        raise node.error(
            "lost its value in the conversion to UFF, as bool, uint8, float64 and single int64 "
            "constants did. Build from the frozen .pb instead"
        )
    plausible = len(shape) <= MOST_DIMENSIONS and min(shape, default=1) > 0
    if not plausible or math.prod(shape) * dtype.itemsize != len(blob):
        raise node.error(
            f"has {len(blob)} bytes for {dtype} of shape {shape[:12]}. Convert the model again"
        )
    values = np.frombuffer(blob, dtype.newbyteorder("<")).reshape(shape)
    return net.weights(values.astype(np.float32 if dtype.kind == "f" else np.int64, copy=False))


def identity(net: Network, node: Node, x: Value) -> Value:
    return x


def cast(net: Network, node: Node, x: Value) -> Value:
    dtype = node.dtype("DstT")
    if dtype is None:
        raise node.error("casts to a type that UFF did not record. Build from the frozen .pb")
    to_integer = dtype.kind == "i"
    if to_integer == net.is_integer(x):
        return x
    to = TensorProto.INT64 if to_integer else TensorProto.FLOAT
    return Value(net("Cast", x.tensor, to=to), x.order)


def binary(net: Network, node: Node, a: Value, b: Value) -> Value:
    tensors, order = net.aligned([a, b])
    op = "Add" if node.operation == "_AddV2" else node.choice("func", _BINARY)
    return Value(net(op, *tensors), order)


def unary(net: Network, node: Node, x: Value) -> Value:
    return Value(node.choice("func", _UNARY)(net, x.tensor), x.order)


def activation(net: Network, node: Node, x: Value) -> Value:
    return Value(node.choice("func", _ACTIVATIONS)(net, x.tensor), x.order)


def leaky_relu(net: Network, node: Node, x: Value) -> Value:
    is_plugin = node.operation == "_LReLU_TRT"
    slope = node.number("negSlope") if is_plugin else node.number("alpha", 0.2)
    return Value(net("LeakyRelu", x.tensor, alpha=slope), x.order)


def clip(net: Network, node: Node, x: Value) -> Value:
    return Value(net("Clip", x.tensor, node.number("clipMin"), node.number("clipMax")), x.order)


def softmax(net: Network, node: Node, x: Value) -> Value:
    # The node's own axis and order are fillers.
    return Value(net("Softmax", x.tensor, axis=net.stored_axis(x, -1)), x.order)


def reduce(net: Network, node: Node, x: Value) -> Value:
    op, keep = f"Reduce{node.choice('func', _REDUCTIONS)}", bool(node.integer("keepdims", 0))
    axes = sorted({net.stored_axis(x, axis) for axis in node.integers("axes")})
    if not axes:
        return x
    return x.without(net(op, x.tensor, axes, keepdims=int(keep)), () if keep else axes)


def arg_extreme(net: Network, node: Node, x: Value) -> Value:
    axis = net.stored_axis(x, node.integer("axis", 0))
    return x.without(net(node.operation, x.tensor, axis=axis, keepdims=0), [axis])
