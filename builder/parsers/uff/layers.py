"""Convolutions, pools, matrix products, normalizations and resizing: all channels first."""

import math
from typing import Any

import onnx_graphsurgeon as gs

from builder.parsers.uff.network import IMAGE, Network, Value
from builder.parsers.uff.nodes import CHANNELS_FIRST, CHANNELS_LAST, LARGEST_SIZE, Node, Order

_SPATIAL = CHANNELS_FIRST[2:]
_CONV_WEIGHTS = (*_SPATIAL, 1, 0)
_TRANSPOSED_WEIGHTS = (*_SPATIAL, 0, 1)
_DATA_FORMATS = {"nhwc": CHANNELS_LAST, "nchw": CHANNELS_FIRST}
_POOLS = {"max": "MaxPool", "avg": "AveragePool"}


def activation_order(node: Node, rank: int) -> Order:
    """UFF's own layers state it in one way, and those left as TensorFlow's in another."""
    return node.order(0, rank, node.choice("data_format", _DATA_FORMATS, "nhwc"))


def _spatial_input(net: Network, node: Node, x: Value) -> tuple[gs.Tensor, Order]:
    if x.rank not in (4, 5):
        raise node.error(f"needs 4 dimensions, batch included, but is given {list(net.shape(x))}")
    order = activation_order(node, x.rank)
    return net.arranged(x, order), order


def _is_same(node: Node) -> bool:
    return node.choice("implicit_padding", {"same": True, "valid": False, "": False}, "")


def _halves(totals: list[int]) -> list[int]:
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def _same_padding(
    net: Network, source: gs.Tensor, spans: list[int], strides: list[int]
) -> dict[str, Any]:
    if not net.fixed_sizes and max(strides) > 1:
        return {"auto_pad": "SAME_UPPER"}
    sizes = zip(net.stored_shape(source)[2:], spans, strides, strict=True)
    return {"pads": _halves([max(span - (n - 1) % step - 1, 0) for n, span, step in sizes])}


def conv(net: Network, node: Node, x: Value, weights: Value) -> Value:
    source, order = _spatial_input(net, node, x)
    kernel = net.arranged(weights, node.order(1, x.rank, _CONV_WEIGHTS))
    filters, channels, *window = net.stored_shape(kernel)
    groups = node.integer("number_groups", 1) or 1
    if groups == channels > 1 and net.stored_shape(source)[1] == channels:
        # A depthwise kernel counts the filters of each channel, not all of them.
        by_channel = net("Transpose", kernel, perm=[1, 0, *range(2, x.rank)])
        kernel = net("Reshape", by_channel, [channels * filters, 1, *window])
    elif groups < 1 or filters % groups:
        raise node.error(f"cannot divide {filters} filters into {groups} groups")
    strides, dilations = (node.sizes(name, len(window), 1) for name in ("strides", "dilation"))
    padding: dict[str, Any] = {"pads": node.sizes("padding", len(window), 0, least=0) * 2}
    if _is_same(node):
        spans = [(size - 1) * gap + 1 for size, gap in zip(window, dilations, strict=True)]
        padding = _same_padding(net, source, spans, strides)
    geometry = {"kernel_shape": window, "strides": strides, "dilations": dilations} | padding
    return Value(net("Conv", source, kernel, group=groups, **geometry), order)


def conv_transpose(net: Network, node: Node, x: Value, weights: Value, shape: Value) -> Value:
    source, order = _spatial_input(net, node, x)
    filters, channels, *spatial = node.order(1, x.rank, _TRANSPOSED_WEIGHTS)
    kernel = net.arranged(weights, (channels, filters, *spatial))
    (_, given, *sizes), (taken, _, *window) = net.stored_shape(source), net.stored_shape(kernel)
    wanted = net.integers(shape, "output shape", computed=True).ravel().tolist()
    strides = node.sizes("strides", len(window), 1)
    if given != taken or len(wanted) != x.rank:
        raise node.error(f"takes {taken} channels to shape {wanted[:8]}, but is given {given}")
    if max(node.integer("number_groups", 1), *node.sizes("dilation", len(window), 1)) > 1:
        raise node.error("has groups or dilation, which the converter never wrote")
    crops = _is_same(node) or any(node.integers("padding", ()))
    excess = []
    for n, span, step, axis in zip(sizes, window, strides, order[2:], strict=True):
        excess.append((n - 1) * step + span - wanted[axis])
        if not -step < excess[-1] < (2 * span if crops else 1):
            raise node.error(f"cannot make shape {wanted} of {list(net.shape(x))}")
    result = net(
        "ConvTranspose",
        source,
        kernel,
        kernel_shape=window,
        strides=strides,
        pads=_halves([max(cells, 0) for cells in excess]),
        output_padding=[max(-cells, 0) for cells in excess],
    )
    return Value(result, order)


def pool(net: Network, node: Node, x: Value) -> Value:
    source, order = _spatial_input(net, node, x)
    count = x.rank - 2
    if any(padding := node.sizes("padding", count, 0, least=0)):
        # This was a Pad of zeros in the graph, so they count in both maximum and average.
        source = net("Pad", source, [0, 0, *padding] * 2)
    window, strides = node.sizes("kernel", count), node.sizes("strides", count, 1)
    pads = _same_padding(net, source, window, strides) if _is_same(node) else {}
    op = node.choice("func", _POOLS)
    return Value(net(op, source, kernel_shape=window, strides=strides, **pads), order)


def tensorflow_pool(net: Network, node: Node, x: Value) -> Value:
    source, order = _spatial_input(net, node, x)
    window, strides = ([node.sizes(key, x.rank)[a] for a in order] for key in ("ksize", "strides"))
    if max(window[:2] + strides[:2]) > 1:
        raise node.error("pools over the batch or the channels, which TensorRT cannot")
    window, strides = window[2:], strides[2:]
    same = node.choice("padding", {"same": True, "valid": False})
    pads = _same_padding(net, source, window, strides) if same else {}
    op = _POOLS[node.operation[1:4].lower()]
    return Value(net(op, source, kernel_shape=window, strides=strides, **pads), order)


def fully_connected(net: Network, node: Node, x: Value, weights: Value) -> Value:
    if x.rank > 2:  # a vector that was registered with three dimensions
        x = net.plain(net("Flatten", net.arranged(x)))
    rows = net.arranged(x, node.order(0, 2, (0, 1)))
    # Gemm reads its weights either way round, so they are never copied.
    filters_first = node.order(1, 2, (1, 0)) == (0, 1)
    return net.plain(net("Gemm", rows, net.arranged(weights, (0, 1)), transB=int(filters_first)))


def batch_matmul(net: Network, node: Node, a: Value, b: Value) -> Value:
    def operand(value: Value, flag: str) -> gs.Tensor:
        last = [net.axis(-2, value.rank), value.rank - 1]
        return net.arranged(value, (*range(last[0]), *last[:: -1 if node.integer(flag, 0) else 1]))

    return net.plain(net("MatMul", operand(a, "adj_x"), operand(b, "adj_y")))


def batch_norm(
    net: Network, node: Node, x: Value, gamma: Value, beta: Value, mean: Value, variance: Value
) -> Value:
    if node.integer("is_training", 0):
        raise node.error("is in training mode. Freeze it for inference, and convert it again")
    order = activation_order(node, x.rank)
    source, parameters = net.arranged(x, order), (gamma, beta, mean, variance)
    channels = net.stored_shape(source)[1]
    vectors = [net("Reshape", net.arranged(value), [channels]) for value in parameters]
    epsilon = node.number("epsilon", 1e-4)
    return Value(net("BatchNormalization", source, *vectors, epsilon=epsilon), order)


def lrn(net: Network, node: Node, x: Value) -> Value:
    """The fields are TensorFlow's: a radius, an alpha not divided by the size, channels last."""
    size = 2 * node.integer("window_size") + 1
    if not 0 < size <= LARGEST_SIZE:
        raise node.error(f"has window_size {size // 2}, which is no radius")
    settings = {"alpha": node.number("alpha") * size, "beta": node.number("beta")}
    result = net("LRN", net.arranged(x, IMAGE), size=size, bias=node.number("k"), **settings)
    return Value(result, IMAGE)


def resize(net: Network, node: Node, x: Value, size: Value) -> Value:
    source = net.arranged(x, IMAGE)
    if net.shape(size) != (2,):
        raise node.error(f"needs a height and a width, but is given {list(net.shape(size))} sizes")
    rule, rounding = "asymmetric", "floor"
    if node.integer("align_corners", 0):
        rule, rounding = "align_corners", "round_prefer_ceil"
    elif node.integer("half_pixel_centers", 0):
        rule, rounding = "half_pixel", "round_prefer_ceil"
    sizes = net.concat([net("Gather", net("Shape", source), [0, 1]), size.tensor], 0)
    mode = "linear" if node.operation == "_ResizeBilinear" else "nearest"
    return Value(_resized(net, source, [gs.Variable.empty(), sizes], mode, rule, rounding), IMAGE)


def resize_nearest_plugin(net: Network, node: Node, x: Value) -> Value:
    order, scale = IMAGE if net.channels_last else (0, 1, 2, 3), node.number("scale")
    if not 0 < scale < math.sqrt(LARGEST_SIZE):
        raise node.error(f"has scale {scale}, which gives no picture")
    scales = [[1.0, 1.0, scale, scale]]
    result = _resized(net, net.arranged(x, order), scales, "nearest", "asymmetric", "floor")
    return Value(result, order)


def _resized(
    net: Network, source: gs.Tensor, target: list[Any], mode: str, rule: str, rounding: str
) -> gs.Tensor:
    settings = {"mode": mode, "coordinate_transformation_mode": rule, "nearest_mode": rounding}
    return net("Resize", source, gs.Variable.empty(), *target, **settings)
