"""Operations that reshape, join and pick from tensors."""

import numpy as np
import onnx_graphsurgeon as gs

from builder.parsers.uff.network import Network, Value
from builder.parsers.uff.nodes import LARGEST_SIZE, Node


def concat(net: Network, node: Node, first: Value, *others: Value) -> Value:
    tensors, order = net.aligned([first, *others])
    if any(other.rank != first.rank for other in others):
        raise node.error("joins tensors with different numbers of dimensions")
    axis = order.index(net.axis(node.integer("axis", 0), first.rank))
    return Value(net.concat(tensors, axis), order)


def stack(net: Network, node: Node, first: Value, *others: Value) -> Value:
    axis = net.axis(node.integer("axis", 0), first.rank + 1)
    parts = [net("Unsqueeze", net.arranged(value), [axis]) for value in (first, *others)]
    return net.plain(net.concat(parts, axis))


def reshape(net: Network, node: Node, x: Value, shape: Value) -> Value:
    return net.plain(net("Reshape", net.arranged(x), _vector(net, node, shape, "shape")))


def flatten(net: Network, node: Node, x: Value) -> Value:
    return net.plain(net("Flatten", net.arranged(x)))


def transpose(net: Network, node: Node, x: Value) -> Value:
    permutation = node.integers("permutation")
    if sorted(permutation) != list(range(x.rank)):
        raise node.error(f"has permutation {permutation[:12]} for shape {list(net.shape(x))}")
    return Value(x.tensor, tuple(permutation.index(axis) for axis in x.order))


def expand_dims(net: Network, node: Node, x: Value) -> Value:
    axis = stored = net.axis(node.integer("axis", 0), x.rank + 1)
    if x.is_permuted:  # among the spatial axes, where a 1-D convolution wants it
        stored = x.order.index(axis) if axis < x.rank - 1 else x.rank
    order = [other + (other >= axis) for other in x.order]
    order.insert(stored, axis)
    return Value(net("Unsqueeze", x.tensor, [stored]), tuple(order))


def squeeze(net: Network, node: Node, x: Value) -> Value:
    ones = [axis for axis, size in enumerate(net.shape(x)) if size == 1]
    if isinstance(x.tensor, gs.Variable) and x.rank > 1:  # the batch stays, even a batch of one
        ones = [axis for axis in ones if axis]
    axes = sorted({net.stored_axis(x, axis) for axis in node.integers("axes", ()) or ones})
    return x.without(net("Squeeze", x.tensor, axes), axes) if axes else x


def shape_of(net: Network, node: Node, x: Value) -> Value:
    if isinstance(x.tensor, gs.Constant):
        return net.plain(net.constant(np.array(net.shape(x), np.int64)))
    sizes = net("Shape", x.tensor)
    return net.plain(net("Gather", sizes, np.argsort(x.order)) if x.is_permuted else sizes)


def pad(net: Network, node: Node, x: Value, paddings: Value) -> Value:
    amounts = net.integers(paddings, "paddings")
    if amounts.shape != (x.rank, 2) or not 0 <= amounts.min() <= amounts.max() <= LARGEST_SIZE:
        raise node.error(f"needs two paddings of 0 or more for each of {x.rank} dimensions")
    return Value(net("Pad", x.tensor, amounts[list(x.order)].T.ravel()), x.order)


def gather(net: Network, node: Node, x: Value, indices: Value) -> Value:
    if indices.rank > 1:
        x = net.plain(net.arranged(x))
    axis = net.stored_axis(x, node.integer("axis", 0))
    taken = _take(net, node, x.tensor, net.arranged(indices), axis)
    return net.plain(taken) if indices.rank > 1 else x.without(taken, [axis][indices.rank :])


def strided_slice(
    net: Network, node: Node, x: Value, begin: Value, end: Value, strides: Value
) -> Value:
    steps = net.integers(strides, "strides")
    fitting = steps.ndim == 1 and len(steps) <= x.rank and steps.all()
    if not fitting or not steps.shape == net.shape(begin) == net.shape(end):
        raise node.error(f"needs a begin, an end and a stride for at most {x.rank} dimensions")
    from_start, to_end, shrunk = (
        (node.integer(f"{name}_mask", 0) >> np.arange(len(steps)) & 1).astype(bool)
        for name in ("begin", "end", "shrink_axis")
    )
    axes = np.array([net.stored_axis(x, axis) for axis in range(len(steps))])
    tensor, forward = x.tensor, steps > 0
    sliced = np.flatnonzero(~shrunk & ~(from_start & to_end & (steps == 1)))
    if sliced.size:
        starts = net("Where", from_start, np.where(forward, 0, -1), begin.tensor)
        ends = net("Where", to_end, np.where(forward, LARGEST_SIZE, -LARGEST_SIZE), end.tensor)
        limits = (net("Gather", limit, sliced) for limit in (starts, ends))
        tensor = net("Slice", tensor, *limits, axes[sliced], steps[sliced])
    for entry in sorted(np.flatnonzero(shrunk), key=lambda entry: -axes[entry]):
        tensor = _take(net, node, tensor, net("Gather", begin.tensor, entry), int(axes[entry]))
    return x.without(tensor, axes[shrunk].tolist())


def slice_by_size(net: Network, node: Node, x: Value, begin: Value, size: Value) -> Value:
    if not (x.rank,) == net.shape(begin) == net.shape(size):
        raise node.error(f"needs a begin and a size for each of {x.rank} dimensions")
    ends = net("Add", begin.tensor, size.tensor)
    ends = net("Where", net("Less", size.tensor, 0), LARGEST_SIZE, ends)
    return Value(net("Slice", x.tensor, begin.tensor, ends, np.argsort(x.order)), x.order)


def _vector(net: Network, node: Node, value: Value, what: str) -> gs.Tensor:
    if value.rank > 1:
        raise node.error(f"needs a vector as its {what}")
    return value.tensor if value.rank else net("Unsqueeze", value.tensor, [0])


def _take(net: Network, node: Node, source: gs.Tensor, indices: gs.Tensor, axis: int) -> gs.Tensor:
    size = net.stored_shape(source)[axis]
    fixed = indices.values if isinstance(indices, gs.Constant) else np.zeros(1)
    if not -size <= fixed.min() <= fixed.max() < size:
        raise node.error(f"takes an index outside an axis of size {size}")
    return net("Gather", source, indices, axis=axis)
