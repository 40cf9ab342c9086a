"""A narrow stem on groups of neighbouring pixels, which gives it channels enough for fast kernels.

Eight pixels of a row become one with eight times the channels. Each stride of two halves the
group, so after the third the tensor is what it always was, and nothing has to be rearranged.
"""

import numpy as np
import onnx_graphsurgeon as gs

from builder.graph.edit import Ops, exposed, tidy
from builder.graph.trace import Trace
from builder.rewrites.convolutions import is_plain_half_convolution

_GROUP = 8
_WIDEST = 64  # channels of a group; past this, the zeros in its weights cost more than is gained
_ELEMENTWISE = frozenset({"Add", "LeakyRelu", "Mish", "Mul", "Relu", "Sigmoid"})


def group_pixels(graph: gs.Graph, shapes: Trace) -> None:
    first = next((node for node in graph.nodes if node.op == "Conv"), None)
    shape = first and shapes[first.inputs[0]].shape
    if not first or not shape or len(shape) != 4 or shape[3] % _GROUP:
        return
    if not (convolutions := _stem(graph, first, shapes)):
        return
    ops, (_, channels, height, width) = Ops(graph, "stem"), shape
    groups = ops("Reshape", first.inputs[0], [0, channels, height, -1, _GROUP])
    groups = ops("Transpose", groups, perm=[0, 4, 1, 2, 3])
    first.inputs[0] = ops("Reshape", groups, [0, -1, height, width // _GROUP])
    for node, group in convolutions:
        _convolve_groups(ops, node, group)
    tidy(graph)


def _stem(graph: gs.Graph, first: gs.Node, shapes: Trace) -> list[tuple[gs.Node, int]]:
    """Each convolution with the size of its input's groups; none, if anything is in the way."""
    groups: dict[str, int] = {}
    convolutions = []
    for node in graph.nodes:
        sizes = {_GROUP} if node is first else {groups.get(t.name, 1) for t in node.inputs}
        if (group := max(sizes, default=1)) == 1:
            continue
        if _divides_width(node):
            convolutions.append((node, group))
            group //= node.attrs.get("strides", [1, 1])[1]
            if group > 1 and group * node.inputs[1].shape[0] > _WIDEST:
                return []
        elif node.op not in _ELEMENTWISE or len(sizes) > 1 or _broadcasts(node, shapes):
            return []
        if group > 1:
            groups[node.outputs[0].name] = group
    return convolutions if exposed(graph).isdisjoint(groups) else []


def _broadcasts(node: gs.Node, shapes: Trace) -> bool:
    return len({shapes[tensor].shape for tensor in node.inputs}) > 1


def _divides_width(node: gs.Node) -> bool:
    """Whether it is a convolution whose result is exactly as wide as its input, or half that."""
    if not is_plain_half_convolution(node) or node.attrs.get("auto_pad", "NOTSET") != "NOTSET":
        return False
    _, left, _, right = node.attrs.get("pads", [0] * 4)
    stride, overhang = node.attrs.get("strides", [1, 1])[1], node.inputs[1].shape[3] - left - right
    return set(node.attrs.get("dilations", [1])) == {1} and 1 <= overhang <= stride <= 2


def _convolve_groups(ops: Ops, node: gs.Node, group: int) -> None:
    weights, strides = node.inputs[1].values, node.attrs.get("strides", [1, 1])
    top, left, bottom, _ = node.attrs.get("pads", [0] * 4)
    outputs, inputs, rows, columns = weights.shape
    results = group // strides[1]
    before = -(-left // group)
    after = max((results - 1) * strides[1] + columns - 1 - left, 0) // group
    wide = np.zeros((results, outputs, group, inputs, rows, before + 1 + after), weights.dtype)
    for result, column in np.ndindex(results, columns):
        neighbour, pixel = divmod(result * strides[1] + column - left, group)
        wide[result, :, pixel, :, :, before + neighbour] = weights[..., column]
    node.inputs[1] = ops.constant(wide.reshape(results * outputs, group * inputs, rows, -1))
    if len(node.inputs) > 2:
        node.inputs[2] = ops.constant(np.tile(node.inputs[2].values, results))
    node.attrs = {"strides": [strides[0], 1], "pads": [top, before, bottom, after]}
