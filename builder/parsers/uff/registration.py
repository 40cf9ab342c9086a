"""What `register_input` did: the buffer that an application feeds, and how the graph reads it.

The shape that a file declares is only a hint. It may be empty, or in the wrong layout.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from builder.errors import InputError
from builder.graph.inputs import RegisteredInput, evident_layout
from builder.parsers.uff.layers import activation_order
from builder.parsers.uff.network import IMAGE, Network, Value
from builder.parsers.uff.nodes import Node, Order
from builder.parsers.uff.operations import operand_ids
from builder.recipe.schema import Dimension, Layout
from builder.recipe.shapes import InputRequest
from builder.tensors import Shape, bounds, in_layout, permutation

Sizes = tuple[Dimension | None, ...]  # None where a size is open
Readers = Mapping[str, list[Node]]

LAYERS = frozenset(
    "BatchNorm Conv ConvTranspose Pool _AvgPool _FusedBatchNorm _FusedBatchNormV2 "
    "_FusedBatchNormV3 _MaxPool".split()
)
_ALWAYS_CHANNELS_LAST = frozenset({"LRN", "_ResizeBilinear", "_ResizeNearestNeighbor"})
_KEEPING_AXES = frozenset(
    "Activation Binary Concat Identity LeakyRelu Pad StridedSlice Transpose Unary _AddV2 _Cast "
    "_Clip_TRT _CustomClipPlugin _LReLU_TRT _LeakyRelu _ResizeNearest_TRT _Slice "
    "_StopGradient".split()
)


@dataclass(frozen=True)
class Registration:
    buffer: RegisteredInput
    sample: Shape  # the shape at which the graph is followed
    order: Order
    reshaped: Shape | None = None  # a sample's shape in the graph, if its rank is another

    def value(self, net: Network) -> Value:
        tensor = self.buffer
        if tensor.dtype != np.float32:
            tensor = net("Cast", tensor, to=TensorProto.INT64)
        if self.reshaped is not None:
            return net.plain(net("Reshape", tensor, [0, *self.reshaped]))
        net.stored_shape(tensor)
        return Value(tensor, self.order)


def readers_of(nodes: Sequence[Node]) -> Readers:
    readers: dict[str, list[Node]] = {node.id: [] for node in nodes}
    for node in nodes:
        for name in operand_ids(node):
            readers[name].append(node)
    return readers


def register(
    node: Node, request: InputRequest, nodes: Mapping[str, Node], readers: Readers
) -> Registration:
    declared: Sizes = tuple(size if size > 0 else None for size in node.integers("shape", ()))
    own, channels = _first_layer(node, nodes, readers)
    if own:
        declared = _as_layer_reads(declared, own, channels)
    sizes = (None, *(_with_batch(request, declared) or declared)[1:])
    if not (request.shape or declared) or None in sizes[1:]:
        raise InputError(
            f"The UFF model does not say the shape of input '{node.id}'. Give what register_input "
            f"was given, as in inputs: [{{name: {node.id}, shape: [3, 224, 224]}}]."
        )
    layout, reshaped = request.layout, None
    order = tuple(range(len(sizes)))
    if declared and len(declared) != len(sizes):
        reshaped = _same_elements(node, sizes, declared)
        layout = (layout or "nchw") if len(sizes) == 4 else None
    elif len(sizes) == 4:
        is_image = bool(own or evident_layout(declared) == "nhwc")
        own = own or _layout_without_layer(request, sizes, declared)
        given = _given_layout(sizes, declared, own, layout) if request.shape else own
        layout = layout or (given if request.shape or not is_image else "nchw")
        sizes, order = in_layout(sizes, given, layout), tuple(permutation(own, layout))
    elif layout == "nhwc":
        raise InputError(
            f"layout needs an input of 4 dimensions, and '{node.id}' has {len(sizes)}."
        )
    else:
        layout = None
    batch = declared[0] if declared else None
    buffer = RegisteredInput(node.id, _dtype(node, readers), (batch, *sizes[1:]), layout)
    return Registration(buffer, _optimal((batch, *sizes[1:])), order, reshaped)


def is_channels_last(nodes: Sequence[Node]) -> bool:
    layer = next((node for node in nodes if node.operation in ("Conv", "ConvTranspose")), None)
    return layer is None or activation_order(layer, 4) == IMAGE


def _optimal(sizes: Sizes) -> Shape:
    return tuple(bounds(size or 1)[1] for size in sizes)


def _dtype(node: Node, readers: Readers) -> np.dtype:
    dtype = node.dtype()
    # The usual input of a type that UFF cannot name is a uint8 picture, cast at once.
    if dtype is None and any(reader.operation != "_Cast" for reader in readers[node.id]):
        raise node.error("has a type that UFF did not record. Build from the frozen .pb")
    return np.dtype(np.int32 if dtype is not None and dtype.kind == "i" else np.float32)


def _first_layer(
    start: Node, nodes: Mapping[str, Node], readers: Readers
) -> tuple[Layout | None, int | None]:
    """The input's layout and channels, as the nearest layer that cares reads them."""
    declared = start.integers("shape", ())
    pending, seen = deque([(start.id, [0, 1, 2, 3])]), set()
    while pending:
        name, axes = pending.popleft()
        for node in readers[name]:
            operation = node.operation
            if operation == "BatchNorm" and len(declared) in (2, 3):
                continue  # it takes any rank
            if operation in LAYERS | _ALWAYS_CHANNELS_LAST and node.inputs[0] == name:
                if len(declared) == 5:
                    return None, None
                order = activation_order(node, 4) if operation in LAYERS else IMAGE
                layouts: dict[int, Layout] = {1: "nchw", 3: "nhwc"}
                return layouts.get(axes[order[1]]), _kernel_channels(node, nodes)
            if operation in _KEEPING_AXES and node.id not in seen:
                seen.add(node.id)
                moved = node.integers("permutation", range(4))
                if sorted(moved) == [0, 1, 2, 3] and not node.integer("shrink_axis_mask", 0):
                    pending.append((node.id, [axes[axis] for axis in moved]))
    return None, None


def _kernel_channels(layer: Node, nodes: Mapping[str, Node]) -> int | None:
    if layer.operation != "Conv" or len(layer.inputs) < 2:
        return None
    kernel = nodes[layer.inputs[1]]
    while kernel.operation in ("Identity", "Binary") and kernel.inputs:
        kernel = nodes[kernel.inputs[0]]
    shape = kernel.integers("shape", ())
    return shape[2] if len(shape) == 4 else None


def _as_layer_reads(declared: Sizes, own: Layout, channels: int | None) -> Sizes:
    if len(declared) != 4:
        return in_layout((None, channels, None, None), "nchw", own)
    other = _other(own)
    if channels and declared[own.index("c")] != channels == declared[other.index("c")]:
        return in_layout(declared, other, own)
    return declared


def _other(layout: Layout) -> Layout:
    return "nhwc" if layout == "nchw" else "nchw"


def _fits(sizes: Sizes, declared: Sizes) -> bool:
    pairs = zip(_optimal(sizes)[1:], declared[1:], strict=False)
    return len(sizes) == len(declared) and all(hint in (None, size) for size, hint in pairs)


def _with_batch(request: InputRequest, declared: Sizes) -> Sizes | None:
    shape = request.shape
    if shape and len(shape) == 3 and (request.layout or not _is_rank_three(shape, declared)):
        return (None, *shape)
    return shape


def _is_rank_three(shape: Sizes, declared: Sizes) -> bool:
    one_sample = math.prod(_optimal(shape)) == math.prod(_optimal(declared[1:]))
    return len(declared) == 3 and (_fits(shape, declared) or not one_sample)


def _same_elements(node: Node, sizes: Sizes, declared: Sizes) -> Shape:
    """A vector had to be registered with three dimensions, such as (K, 1, 1)."""
    count, sample = math.prod(_optimal(sizes[1:])), _optimal(declared[1:])
    if None in declared[1:] or count != math.prod(sample) or len(sizes) < len(declared) == 4:
        raise InputError(
            f"The shape of input '{node.id}' has {len(sizes)} dimensions, batch included, but the "
            f"model reads {[size or -1 for size in declared][:12]}. Correct it under inputs."
        )
    return sample


def _layout_without_layer(request: InputRequest, sizes: Sizes, declared: Sizes) -> Layout:
    """Channels last, unless the declared shape is that of a planar buffer."""
    evident = evident_layout(declared)
    if request.layout and request.shape and _fits(sizes, declared):
        return "nhwc" if evident == "nhwc" else request.layout
    return "nchw" if evident == "nchw" and declared[1] in (1, 3) else "nhwc"


def _given_layout(sizes: Sizes, declared: Sizes, own: Layout, asked: Layout | None) -> Layout:
    """The order that the recipe's numbers are in: the one asked for, unless only the other fits."""
    first = asked or "nchw"
    channels = tuple(
        size if axis == "c" else None for axis, size in zip(own, declared, strict=False)
    )
    for hint in declared, channels:
        for layout in first, _other(first):
            if _fits(in_layout(sizes, layout, own), hint):
                return layout
    return asked or evident_layout(sizes) or "nchw"
