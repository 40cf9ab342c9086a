"""Darknet layers as ONNX nodes, spelled as FastMOT's and tensorrt_demos' converter spells them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from builder.graph.files import Weights, to_proto

Activation = Literal["linear", "leaky", "mish", "logistic", "relu", "swish"]


@dataclass(frozen=True)
class Feature:
    name: str
    channels: int
    stride: float = 1  # input pixels to a cell
    activation: Activation = "linear"  # the last thing done to it


@dataclass(frozen=True)
class BatchNorm:
    scale: NDArray
    mean: NDArray
    variance: NDArray


@dataclass(frozen=True)
class Window:
    stride: int = 1
    padding: int | None = None  # of both sides together. None: what keeps the size
    dilation: int = 1

    def attributes(self, size: int, auto_pad: str) -> dict[str, Any]:
        attributes = {"kernel_shape": [size] * 2, "strides": [self.stride] * 2}
        if self.padding is None:
            return attributes | {"auto_pad": auto_pad}
        before = self.padding // 2
        return attributes | {"pads": [before] * 2 + [self.padding - before] * 2}


class DarknetGraph:
    """Each call adds one section of a cfg file. Sections are numbered, with [net] as 000."""

    def __init__(self, shape: tuple[int, int, int, int]) -> None:
        self._model = helper.make_model(
            helper.make_graph([], "darknet", [], []),
            ir_version=4,
            opset_imports=[helper.make_opsetid("", 9)],
        )
        self.shape, self.input = shape, Feature("000_net", shape[1])
        self._declare_input(self.input.name, shape)
        self._weights: Weights = {}
        self._section = 0

    def embedded(self) -> onnx.ModelProto:
        """The file that the converter would write."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        for name, values in self._weights.items():
            model.graph.initializer.append(numpy_helper.from_array(values, name))
        return model

    def detached(self, shape: Sequence[int | str]) -> tuple[onnx.ModelProto, Weights]:
        """For an input of `shape`, with no large weight copied."""
        graph = gs.import_onnx(self._model)
        for tensor in graph.inputs[1:]:
            tensor.to_constant(self._weights[tensor.name])
        del graph.inputs[1:]
        graph.inputs[0].shape = list(shape)
        for tensor in graph.outputs:
            tensor.shape = None
        return to_proto(graph)

    def convolution(
        self,
        source: Feature,
        kernel: NDArray,
        bias: NDArray,
        norm: BatchNorm | None,
        window: Window,
        activation: Activation,
    ) -> Feature:
        name = self._next("convolutional")
        parameters = [self._weight(f"{name}_conv_weights", kernel)]
        if norm is None:
            parameters.append(self._weight(f"{name}_conv_bias", bias))
        attributes = window.attributes(kernel.shape[2], "SAME_LOWER")
        attributes["dilations"] = [window.dilation] * 2
        if (groups := source.channels // kernel.shape[1]) > 1:
            attributes["group"] = groups
        last = self._node("Conv", name, [source.name, *parameters], **attributes)
        if norm is not None:
            values = {"scale": norm.scale, "bias": bias, "mean": norm.mean, "var": norm.variance}
            inputs = [last, *(self._weight(f"{name}_bn_{k}", v) for k, v in values.items())]
            last = self._node("BatchNormalization", f"{name}_bn", inputs, epsilon=1e-5)
        result = Feature(last, len(kernel), source.stride * window.stride)
        return self._activate(name, result, activation)

    def shortcut(
        self, branch: Feature, *skips: Feature, activation: Activation = "linear"
    ) -> Feature:
        name, last = self._next("shortcut"), branch.name
        for index, skip in enumerate(skips, 1):
            part = name if index == len(skips) else f"{name}_{index}"
            last = self._node("Add", part, [last, skip.name])
        return self._activate(name, Feature(last, branch.channels, branch.stride), activation)

    def product(self, kind: str, gate: Feature, source: Feature, activation: Activation) -> Feature:
        name = self._node("Mul", self._next(kind), [source.name, gate.name])
        return self._activate(name, Feature(name, source.channels, source.stride), activation)

    def route(self, *sources: Feature, groups: int = 1, group: int = 0) -> Feature:
        name, parts = self._next("route"), list(sources)
        for index, source in enumerate(sources if groups > 1 else ()):
            width = source.channels // groups
            part = name if len(sources) == 1 else f"{name}_{index}"
            span = {"starts": [group * width], "ends": [(group + 1) * width], "axes": [1]}
            self._node("Slice", part, [source.name], **span)
            parts[index] = replace(source, name=part, channels=width)
        if len(parts) == 1:
            return parts[0]
        self._node("Concat", name, [part.name for part in parts], axis=1)
        return Feature(name, sum(part.channels for part in parts), parts[0].stride)

    def maxpool(self, source: Feature, size: int, window: Window | None = None) -> Feature:
        window = window or Window()
        attributes = window.attributes(size, "SAME_UPPER")
        name = self._node("MaxPool", self._next("maxpool"), [source.name], **attributes)
        return Feature(name, source.channels, source.stride * window.stride)

    def average(self, source: Feature) -> Feature:
        name = self._node("GlobalAveragePool", self._next("avgpool"), [source.name])
        return Feature(name, source.channels, self.shape[2])

    def upsample(self, source: Feature, factor: int = 2) -> Feature:
        name = self._next("upsample")
        scales = self._weight(f"{name}_scale", np.array([1, 1, factor, factor], np.float32))
        self._node("Upsample", name, [source.name, scales], mode="nearest")
        return Feature(name, source.channels, source.stride / factor)

    def yolo(self, head: Feature, activation: Activation = "linear") -> Feature:
        head = self._activate(self._next("yolo"), head, activation)
        self.output(head)
        return head

    def output(self, feature: Feature) -> None:
        grid = [int(side // feature.stride) for side in self.shape[2:]]
        shape = [self.shape[0], feature.channels, *grid]
        self._model.graph.output.append(_float_tensor(feature.name, shape))

    def _activate(self, name: str, source: Feature, activation: Activation) -> Feature:
        last = source.name
        if activation == "leaky":
            last = self._node("LeakyRelu", f"{name}_lrelu", [last], alpha=0.1)
        elif activation == "relu":
            last = self._node("Relu", f"{name}_relu", [last])
        elif activation == "logistic":
            last = self._node("Sigmoid", f"{name}_lgx", [last])
        elif activation == "swish":
            gate = self._node("Sigmoid", f"{name}_sigmoid", [last])
            last = self._node("Mul", f"{name}_swish", [last, gate])
        elif activation == "mish":
            softplus = self._node("Softplus", f"{name}_softplus", [last])
            gate = self._node("Tanh", f"{name}_tanh", [softplus])
            last = self._node("Mul", f"{name}_mish", [last, gate])
        return replace(source, name=last, activation=activation)

    def _next(self, kind: str) -> str:
        self._section += 1
        return f"{self._section:03}_{kind}"

    def _node(self, op: str, name: str, inputs: list[str], **attributes: Any) -> str:
        self._model.graph.node.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def _weight(self, name: str, values: NDArray) -> str:
        self._weights[name] = values
        self._declare_input(name, values.shape)
        return name

    def _declare_input(self, name: str, shape: Sequence[int]) -> None:
        self._model.graph.input.append(_float_tensor(name, shape))


def _float_tensor(name: str, shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
