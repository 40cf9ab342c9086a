"""Between plain NCHW arrays and an engine's own buffers, which may be vectorized or quantized."""

import numpy as np
from numpy.typing import NDArray

from builder.tensors import Shape, TensorSpec


def stored_shape(shape: Shape, layout: str) -> Shape:
    if layout == "linear":
        return shape
    batch, channels, *pixels = shape
    width = int(layout[3:] or 1)
    vectors = -(-channels // width)
    return (
        (batch, vectors, *pixels, width)
        if layout.startswith("chw")
        else (batch, *pixels, vectors * width)
    )


def pack(values: NDArray, spec: TensorSpec, buffer: NDArray) -> None:
    if spec.scale and values.dtype.kind == "f":
        values = np.clip(np.rint(values / spec.scale), -128, 127).astype(np.int8)
    if spec.format == "linear":
        np.copyto(buffer, values)
        return
    buffer.fill(0)
    for channel in range(values.shape[1]):
        np.copyto(_channel(buffer, channel, spec.format), values[:, channel])


def unpack(buffer: NDArray, spec: TensorSpec, shape: Shape) -> NDArray:
    """A new array. Quantized values come back as the floats that they stand for."""
    if spec.format != "linear":
        buffer = np.stack([_channel(buffer, index, spec.format) for index in range(shape[1])], 1)
    return buffer * np.float32(spec.scale) if spec.scale else buffer.astype(spec.dtype)


def _channel(buffer: NDArray, index: int, layout: str) -> NDArray:
    width = buffer.shape[-1]
    return (
        buffer[:, index // width, ..., index % width]
        if layout.startswith("chw")
        else buffer[..., index]
    )
