"""The convolutions that rewrites may touch, and padding them with zeros."""

import numpy as np
import onnx_graphsurgeon as gs

from builder.graph.edit import Ops


def is_plain_half_convolution(node: gs.Node) -> bool:
    if node.op != "Conv" or not all(isinstance(tensor, gs.Constant) for tensor in node.inputs[1:]):
        return False
    weights = node.inputs[1]
    return (
        node.attrs.get("group", 1) == 1 and len(weights.shape) == 4 and weights.dtype.itemsize == 2
    )


def is_pointwise(node: gs.Node) -> bool:
    return is_plain_half_convolution(node) and tuple(node.inputs[1].shape[2:]) == (1, 1)


def add_zero_channels(ops: Ops, convolution: gs.Node, before: int, after: int) -> None:
    """To its result."""
    for index, tensor in enumerate(convolution.inputs[1:], 1):
        widths = [(before, after), *[(0, 0)] * (len(tensor.shape) - 1)]
        convolution.inputs[index] = ops.constant(
            np.pad(tensor.values, widths), f"{tensor.name}/padded"
        )
