"""The full-size YOLOv4 with seeded weights: right for timing and sizing, useless for detecting."""

import numpy as np
import onnx
from numpy.typing import NDArray

from builder.parsers.darknet_graph import Activation, BatchNorm, DarknetGraph, Feature, Window

_EXPORTED_SHAPE = (64, 3, 512, 512)
_STAGES = ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4))  # channels, residual blocks
# These gains keep activations near 1 through all 110 layers, without looking at any data.
_GAINS = {"mish": 1.45, "leaky": 1.4, "linear": 1.0}
_RESIDUAL_GAIN = 0.3
_OBJECTNESS_BIAS = -2.5  # so that, as in real scenes, few candidates pass the threshold


def yolov4(classes: int, anchors: int = 3, narrowing: int = 1) -> onnx.ModelProto:
    """`narrowing` divides every layer's width."""
    return yolov4_graph(classes, anchors, narrowing).embedded()


def yolov4_graph(classes: int, anchors: int, narrowing: int = 1) -> DarknetGraph:
    return _Yolov4(classes, anchors, narrowing).build()


def noise(random: np.random.Generator, shape: tuple[int, ...], deviation: float) -> NDArray:
    values = random.random(shape, np.float32)
    values -= 0.5
    values *= deviation * 12**0.5
    return values


def seeded_kernel(
    random: np.random.Generator, outputs: int, inputs: int, size: int, gain: float
) -> NDArray:
    return noise(random, (outputs, inputs, size, size), gain / (inputs * size * size) ** 0.5)


def seeded_norm(random: np.random.Generator, channels: int) -> tuple[BatchNorm, NDArray]:
    """A normalization that changes little, and its bias."""
    scale, variance, mean, bias = (noise(random, (channels,), 0.1) + at for at in (1, 1, 0, 0))
    return BatchNorm(scale, mean, variance), bias


def head_bias(classes: int, anchors: int) -> NDArray:
    bias = np.zeros((anchors, 5 + classes), np.float32)
    bias[:, 4] = _OBJECTNESS_BIAS
    return bias.ravel()


class _Yolov4:
    def __init__(self, classes: int, anchors: int, narrowing: int) -> None:
        self.graph = DarknetGraph(_EXPORTED_SHAPE)
        self.random = np.random.default_rng(0)
        self.classes, self.anchors, self.narrowing = classes, anchors, narrowing

    def build(self) -> DarknetGraph:
        graph = self.graph
        x = self.layer(graph.input, 32, 3, "mish")
        stages = [x := self.csp_stage(x, channels, blocks) for channels, blocks in _STAGES]
        x = self.bottlenecks(x, 512, 1)
        pools = [graph.maxpool(x if size == 5 else graph.route(x), size) for size in (5, 9, 13)]
        x = self.bottlenecks(graph.route(*reversed(pools), x), 512, 1)
        top_down = [x]
        for stage, channels in (stages[3], 256), (stages[2], 128):
            upsampled = graph.upsample(self.layer(x, channels))
            lateral = self.layer(graph.route(stage), channels)
            x = self.bottlenecks(graph.route(lateral, upsampled), channels, 2)
            top_down.append(x)
        self.head(x, 256)
        for earlier, channels in (top_down[1], 256), (top_down[0], 512):
            reduced = self.layer(graph.route(x), channels, 3, stride=2)
            x = self.bottlenecks(graph.route(reduced, earlier), channels, 2)
            self.head(x, 2 * channels)
        return graph

    def csp_stage(self, x: Feature, channels: int, blocks: int) -> Feature:
        half = channels // 2
        width = channels if blocks == 1 else half
        x = self.layer(x, channels, 3, "mish", stride=2)
        bypass = self.layer(x, width, 1, "mish")
        x = self.layer(self.graph.route(x), width, 1, "mish")
        for _ in range(blocks):
            branch = self.layer(self.layer(x, half, 1, "mish"), width, 3, "mish", _RESIDUAL_GAIN)
            x = self.graph.shortcut(branch, x)
        joined = self.graph.route(self.layer(x, width, 1, "mish"), bypass)
        return self.layer(joined, channels, 1, "mish")

    def bottlenecks(self, x: Feature, channels: int, count: int) -> Feature:
        x = self.layer(x, channels)
        for _ in range(count):
            x = self.layer(self.layer(x, 2 * channels, 3), channels)
        return x

    def head(self, x: Feature, channels: int) -> None:
        x = self.layer(x, channels, 3)
        bias = head_bias(self.classes, self.anchors)
        kernel = seeded_kernel(self.random, bias.size, x.channels, 1, _GAINS["linear"])
        self.graph.yolo(self.graph.convolution(x, kernel, bias, None, Window(), "linear"))

    def layer(
        self,
        x: Feature,
        channels: int,
        size: int = 1,
        activation: Activation = "leaky",
        gain: float = 1.0,
        stride: int = 1,
    ) -> Feature:
        channels //= self.narrowing
        kernel = seeded_kernel(self.random, channels, x.channels, size, gain * _GAINS[activation])
        norm, bias = seeded_norm(self.random, channels)
        return self.graph.convolution(x, kernel, bias, norm, Window(stride), activation)
