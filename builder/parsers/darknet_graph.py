"""Darknet layers as ONNX nodes, spelled as FastMOT's and tensorrt_demos' converter spells them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Activation = Literal["linear", "leaky", "mish"]


@dataclass(frozen=True)
class Feature:
    name: str
    channels: int


@dataclass(frozen=True)
class BatchNorm:
    scale: NDArray
    mean: NDArray
    variance: NDArray


class DarknetGraph:
    """Each call adds one section of a cfg file. Sections are numbered, with [net] as 000."""

    def __init__(self, shape: tuple[int, int, int, int]) -> None:
        self.model = helper.make_model(
            helper.make_graph([], "darknet", [], []),
            ir_version=4,
            opset_imports=[helper.make_opsetid("", 9)],
        )
        self.input = Feature("000_net", shape[1])
        self._declare_input(self.input.name, shape)
        self._section = 0

    def convolution(
        self,
        source: Feature,
        kernel: NDArray,
        bias: NDArray,
        norm: BatchNorm | None,
        stride: int,
        activation: Activation,
    ) -> Feature:
        name = self._next("convolutional")
        parameters = [self._weight(f"{name}_conv_weights", kernel)]
        if norm is None:
            parameters.append(self._weight(f"{name}_conv_bias", bias))
        window = {"kernel_shape": kernel.shape[2:], "strides": [stride] * 2, "dilations": [1, 1]}
        last = self._node("Conv", name, [source.name, *parameters], auto_pad="SAME_LOWER", **window)
        if norm is not None:
            values = {"scale": norm.scale, "bias": bias, "mean": norm.mean, "var": norm.variance}
            inputs = [last, *(self._weight(f"{name}_bn_{k}", v) for k, v in values.items())]
            last = self._node("BatchNormalization", f"{name}_bn", inputs, epsilon=1e-5)
        if activation == "leaky":
            last = self._node("LeakyRelu", f"{name}_lrelu", [last], alpha=0.1)
        elif activation == "mish":
            softplus = self._node("Softplus", f"{name}_softplus", [last])
            gate = self._node("Tanh", f"{name}_tanh", [softplus])
            last = self._node("Mul", f"{name}_mish", [last, gate])
        return Feature(last, len(kernel))

    def shortcut(self, branch: Feature, skip: Feature) -> Feature:
        name = self._node("Add", self._next("shortcut"), [branch.name, skip.name])
        return Feature(name, branch.channels)

    def route(self, *sources: Feature) -> Feature:
        name = self._next("route")
        if len(sources) == 1:
            return sources[0]
        self._node("Concat", name, [source.name for source in sources], axis=1)
        return Feature(name, sum(source.channels for source in sources))

    def maxpool(self, source: Feature, size: int) -> Feature:
        window = {"kernel_shape": [size, size], "strides": [1, 1], "auto_pad": "SAME_UPPER"}
        name = self._node("MaxPool", self._next("maxpool"), [source.name], **window)
        return Feature(name, source.channels)

    def upsample(self, source: Feature) -> Feature:
        name = self._next("upsample")
        scales = self._weight(f"{name}_scale", np.array([1, 1, 2, 2], np.float32))
        self._node("Upsample", name, [source.name, scales], mode="nearest")
        return Feature(name, source.channels)

    def yolo(self, head: Feature, stride: int) -> None:
        self._next("yolo")
        batch, _, height, width = (
            size.dim_value for size in self.model.graph.input[0].type.tensor_type.shape.dim
        )
        shape = [batch, head.channels, height // stride, width // stride]
        self.model.graph.output.append(_float_tensor(head.name, shape))

    def _next(self, kind: str) -> str:
        self._section += 1
        return f"{self._section:03}_{kind}"

    def _node(self, op: str, name: str, inputs: list[str], **attributes: Any) -> str:
        self.model.graph.node.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def _weight(self, name: str, values: NDArray) -> str:
        self.model.graph.initializer.append(numpy_helper.from_array(values, name))
        self._declare_input(name, values.shape)
        return name

    def _declare_input(self, name: str, shape: Sequence[int]) -> None:
        self.model.graph.input.append(_float_tensor(name, shape))


def _float_tensor(name: str, shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
