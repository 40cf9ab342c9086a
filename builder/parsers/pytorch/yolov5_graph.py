"""YOLOv5's modules as ONNX nodes, up to the raw levels of its head."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from builder.errors import InputError, listing
from builder.graph.edit import Ops, declare_opset
from builder.graph.opset import OPSET
from builder.parsers.pytorch.modules import Module


@dataclass(frozen=True)
class _Scope:
    """A module at its place in the model, which names its nodes: model.2.cv1.conv/Conv."""

    ops: Ops
    module: Module
    path: str

    def __getitem__(self, name: str) -> "_Scope":
        return _Scope(self.ops, self.module.children[name], f"{self.path}.{name}")

    def __iter__(self) -> Iterator["_Scope"]:
        return (self[name] for name in self.module.children)

    def __call__(self, x: Any) -> Any:
        return _FORWARD[self.module.kind](self, x)

    def node(self, op: str, *inputs: Any, **attributes: Any) -> gs.Variable:
        output = self.ops.variable(f"{self.path}/{op}_output")
        node = self.ops.node(op, list(inputs), [output], **attributes)
        node.name = self.ops.unique(f"{self.path}/{op}")
        return output

    def weights(self, *names: str) -> list[gs.Constant]:
        return [self.ops.constant(self.module.tensor(n), f"{self.path}.{n}") for n in names]

    def join(self, *tensors: gs.Tensor) -> gs.Variable:
        return self.node("Concat", *tensors, axis=1)

    def window(self) -> dict[str, list[int]]:
        pair = self.module.pair
        return {
            "kernel_shape": pair("kernel_size"),
            "strides": pair("stride"),
            "pads": pair("padding") * 2,
            "dilations": pair("dilation"),
        }


def build_graph(layers: Module, shape: Sequence[int | str]) -> gs.Graph:
    """Each layer's `f` says which earlier ones it reads, with -1 for the one before."""
    if unknown := sorted(set(_kinds(layers)) - _FORWARD.keys() - {"ModuleList"}):
        raise InputError(
            f"The checkpoint has modules that are not supported: {listing(unknown)}. Export it "
            "to ONNX with the code that trained it, and set model.path to that file."
        )
    x: Any = gs.Variable("images", np.float32, list(shape))
    graph = gs.Graph(inputs=[x])
    declare_opset(graph, OPSET)
    results: list[Any] = []

    def read(index: int) -> gs.Tensor:
        return results[index] if results else x

    for layer in _Scope(Ops(graph, "yolov5"), layers, "model"):
        wiring = layer.module.attributes["f"]
        results.append(layer(read(wiring) if isinstance(wiring, int) else [*map(read, wiring)]))
    graph.outputs = results[-1]
    for output in graph.outputs:
        output.dtype = np.float32
    return graph


def _kinds(module: Module) -> Iterator[str]:
    yield module.kind
    for child in module.children.values():
        yield from _kinds(child)


def _sequence(scope: _Scope, x: gs.Tensor) -> gs.Tensor:
    for child in scope:
        x = child(x)
    return x


def _convolution(scope: _Scope, x: gs.Tensor) -> gs.Tensor:
    attributes = scope.module.attributes
    if attributes.get("padding_mode", "zeros") != "zeros":
        raise InputError(f"{scope.path} does not pad with zeros. Export the model to ONNX.")
    names = ["weight"] if attributes["bias"] is None else ["weight", "bias"]
    group = int(attributes["groups"])
    return scope.node("Conv", x, *scope.weights(*names), group=group, **scope.window())


def _batch_norm(scope: _Scope, x: gs.Tensor) -> gs.Tensor:
    weights = scope.weights("weight", "bias", "running_mean", "running_var")
    epsilon = float(scope.module.attributes["eps"])
    return scope.node("BatchNormalization", x, *weights, epsilon=epsilon)


def _convolution_block(scope: _Scope, x: gs.Tensor) -> gs.Tensor:
    x = scope["conv"](x)
    return scope["act"](scope["bn"](x) if "bn" in scope.module.children else x)  # or fused


def _max_pool(scope: _Scope, x: gs.Tensor) -> gs.Tensor:
    rounds_up = int(scope.module.attributes["ceil_mode"])
    return scope.node("MaxPool", x, ceil_mode=rounds_up, **scope.window())


def _upsample(scope: _Scope, x: gs.Tensor) -> gs.Tensor:
    if scope.module.attributes["mode"] != "nearest":
        raise InputError(f"{scope.path} does not use the nearest pixel. Export the model to ONNX.")
    scales = [1.0, 1.0, *map(float, scope.module.pair("scale_factor"))]
    rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return scope.node("Resize", x, gs.Variable.empty(), scales, mode="nearest", **rule)


def _leaky_relu(scope: _Scope, x: gs.Tensor) -> gs.Tensor:
    return scope.node("LeakyRelu", x, alpha=float(scope.module.attributes["negative_slope"]))


def _bottleneck(scope: _Scope, x: gs.Tensor) -> gs.Tensor:
    branch = scope["cv2"](scope["cv1"](x))
    return scope.node("Add", x, branch) if scope.module.attributes["add"] else branch


def _c3(scope: _Scope, x: gs.Tensor) -> gs.Tensor:
    deep = scope["m"](scope["cv1"](x))
    return scope["cv3"](scope.join(deep, scope["cv2"](x)))


def _pyramid(scope: _Scope, x: gs.Tensor) -> gs.Tensor:
    x = scope["cv1"](x)
    return scope["cv2"](scope.join(x, *(pool(x) for pool in scope["m"])))


def _chained_pyramid(scope: _Scope, x: gs.Tensor) -> gs.Tensor:
    stages = [scope["cv1"](x)]
    for _ in range(3):
        stages.append(scope["m"](stages[-1]))
    return scope["cv2"](scope.join(*stages))


def _focus(scope: _Scope, x: gs.Tensor) -> gs.Tensor:
    starts, to_the_end = ([0, 0], [1, 0], [0, 1], [1, 1]), [2**31 - 1] * 2
    phases = [scope.node("Slice", x, start, to_the_end, [2, 3], [2, 2]) for start in starts]
    return scope["conv"](scope.join(*phases))


def _detect(scope: _Scope, features: list[gs.Tensor]) -> list[gs.Tensor]:
    return [level(x) for level, x in zip(scope["m"], features, strict=True)]


_FORWARD: dict[str, Callable[[_Scope, Any], Any]] = {
    "BatchNorm2d": _batch_norm,
    "Bottleneck": _bottleneck,
    "C3": _c3,
    "Concat": lambda scope, xs: scope.node("Concat", *xs, axis=int(scope.module.attributes["d"])),
    "Conv": _convolution_block,
    "Conv2d": _convolution,
    "DWConv": _convolution_block,
    "Detect": _detect,
    "Focus": _focus,
    "Hardswish": lambda scope, x: scope.node("HardSwish", x),
    "Identity": lambda _, x: x,
    "LeakyReLU": _leaky_relu,
    "MaxPool2d": _max_pool,
    "Mish": lambda scope, x: scope.node("Mish", x),
    "ReLU": lambda scope, x: scope.node("Relu", x),
    "SPP": _pyramid,
    "SPPF": _chained_pyramid,
    "Sequential": _sequence,
    "SiLU": lambda scope, x: scope.node("Mul", x, scope.node("Sigmoid", x)),
    "Upsample": _upsample,
}
