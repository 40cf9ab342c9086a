"""Full-size YOLOv5 models with seeded weights: right for timing and sizing, not for detecting."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from builder.parsers.pytorch.modules import Module
from builder.parsers.standin import head_bias, seeded_kernel, seeded_norm
from builder.sources import Standin

_RESIDUAL_GAIN = 0.3


@dataclass(frozen=True)
class _Architecture:
    widths: tuple[int, ...]  # at strides 2, 4, 8 and so on
    depths: tuple[int, ...]  # bottlenecks at strides 4, 8 and so on. The neck has the first
    anchors: tuple[tuple[int, ...], ...]  # from stride 8 on
    gain: float  # keeps activations near 1; with SiLU, a few hundredths more or less does not


_ARCHITECTURES = {
    "yolov5m": _Architecture(
        (48, 96, 192, 384, 768),
        (2, 4, 6, 2),
        ((10, 13, 16, 30, 33, 23), (30, 61, 62, 45, 59, 119), (116, 90, 156, 198, 373, 326)),
        gain=1.595,
    ),
    "yolov5n6": _Architecture(
        (16, 32, 64, 128, 192, 256),
        (1, 2, 3, 1, 1),
        (
            (19, 27, 44, 40, 38, 94),
            (96, 68, 86, 152, 180, 137),
            (140, 301, 303, 264, 238, 542),
            (436, 615, 739, 380, 925, 792),
        ),
        gain=1.67,
    ),
}


def seeded_model(standin: Standin) -> Module:
    return _Yolov5(standin).build()


def _container(kind: str, modules: list[Module]) -> Module:
    return Module(kind, {}, {str(index): module for index, module in enumerate(modules)})


def _window(size: int, stride: int) -> dict[str, Any]:
    return {"kernel_size": size, "stride": stride, "padding": (size - 1) // 2, "dilation": 1}


class _Yolov5:
    def __init__(self, standin: Standin) -> None:
        self.standin, self.architecture = standin, _ARCHITECTURES[standin.architecture]
        self.random = np.random.default_rng(0)
        self.layers: list[Module] = []

    def build(self) -> Module:
        widths, depths = self.architecture.widths, self.architecture.depths
        self.add(self.block(3, widths[0], 6, stride=2))
        stages = []
        for before, width, depth in zip(widths, widths[1:], depths, strict=False):
            self.add(self.block(before, width, 3, stride=2))
            stages.append(self.add(self.c3(width, width, depth, residual=True)))
        self.add(self.pyramid(widths[-1]))
        steps, laterals = list(zip(widths[2:], widths[3:], stages[1:], strict=False)), []
        for fine, coarse, stage in reversed(steps):
            laterals.append(self.add(self.block(coarse, fine)))
            self.add(Module("Upsample", {"mode": "nearest", "scale_factor": 2}))
            self.merge(stage, 2 * fine, fine)
        levels = [len(self.layers) - 1]
        for fine, coarse, _ in steps:
            self.add(self.block(fine, fine, 3, stride=2))
            levels.append(self.merge(laterals.pop(), 2 * fine, coarse))
        self.add(self.detect(widths[2:]), levels)
        return Module("Model", {}, {"model": _container("Sequential", self.layers)})

    def add(self, layer: Module, reads: int | list[int] = -1) -> int:
        layer.attributes["f"] = reads
        self.layers.append(layer)
        return len(self.layers) - 1

    def merge(self, other: int, inputs: int, outputs: int) -> int:
        self.add(Module("Concat", {"d": 1}), [-1, other])
        return self.add(self.c3(inputs, outputs, self.architecture.depths[0], residual=False))

    def c3(self, inputs: int, outputs: int, depth: int, residual: bool) -> Module:
        half = outputs // 2
        children = {
            "cv1": self.block(inputs, half),
            "cv2": self.block(inputs, half),
            "cv3": self.block(outputs, outputs),
            "m": _container("Sequential", [self.bottleneck(half, residual) for _ in range(depth)]),
        }
        return Module("C3", {}, children)

    def bottleneck(self, width: int, residual: bool) -> Module:
        first = self.block(width, width)
        second = self.block(width, width, 3, gain=_RESIDUAL_GAIN if residual else 1)
        return Module("Bottleneck", {"add": residual}, {"cv1": first, "cv2": second})

    def pyramid(self, width: int) -> Module:
        pool = Module("MaxPool2d", _window(5, 1) | {"ceil_mode": False})
        first, last = self.block(width, width // 2), self.block(2 * width, width, gain=0.7)
        return Module("SPPF", {}, {"cv1": first, "cv2": last, "m": pool})

    def detect(self, widths: tuple[int, ...]) -> Module:
        classes, count = self.standin.classes, self.standin.anchors
        bias = head_bias(classes, count)
        levels = [self.convolution(width, bias.size, 1, 1, 1.0, bias) for width in widths]
        strides = 8 * 2 ** np.arange(len(widths))
        pixels = np.array([np.resize(level, (count, 2)) for level in self.architecture.anchors])
        attributes = {"nc": classes, "stride": strides, "anchors": pixels / strides[:, None, None]}
        return Module("Detect", attributes, {"m": _container("ModuleList", levels)})

    def block(
        self, inputs: int, outputs: int, size: int = 1, stride: int = 1, gain: float = 1
    ) -> Module:
        gain *= self.architecture.gain
        norm, bias = seeded_norm(self.random, outputs)
        statistics = {"running_mean": norm.mean, "running_var": norm.variance, "eps": 1e-3}
        children = {
            "conv": self.convolution(inputs, outputs, size, stride, gain, None),
            "bn": Module("BatchNorm2d", {"weight": norm.scale, "bias": bias} | statistics),
            "act": Module("SiLU"),
        }
        return Module("Conv", {}, children)

    def convolution(
        self, inputs: int, outputs: int, size: int, stride: int, gain: float, bias: NDArray | None
    ) -> Module:
        weights = {"weight": seeded_kernel(self.random, outputs, inputs, size, gain), "bias": bias}
        return Module("Conv2d", weights | _window(size, stride) | {"groups": 1})
