"""A head's convolution, with its 255 or so outputs padded to a number that tensor cores take."""

import numpy as np
import onnx_graphsurgeon as gs

from builder.graph.edit import Ops, tidy

_VECTOR = 8  # 16-bit values in the 16 bytes that a kernel stores at once


def _is_plain_half_convolution(node: gs.Node) -> bool:
    if node.op != "Conv" or not all(isinstance(tensor, gs.Constant) for tensor in node.inputs[1:]):
        return False
    weights = node.inputs[1]
    return (
        node.attrs.get("group", 1) == 1 and len(weights.shape) == 4 and weights.dtype.itemsize == 2
    )


def align_channels(graph: gs.Graph) -> None:
    ops = Ops(graph, "align")
    for node in list(graph.nodes):
        # The Slice is free only where it joins the cast or the reordering that ends a head.
        readers = {reader.op for reader in node.outputs[0].outputs}
        if not _is_plain_half_convolution(node) or not readers <= {"Cast", "Reshape", "Transpose"}:
            continue
        channels = node.inputs[1].shape[0]
        if extra := -channels % _VECTOR:
            for index, tensor in enumerate(node.inputs[1:], 1):
                widths = [(0, extra), *[(0, 0)] * (len(tensor.shape) - 1)]
                node.inputs[index] = ops.constant(
                    np.pad(tensor.values, widths), f"{tensor.name}/aligned"
                )
            result = node.outputs[0]
            padded = node.outputs[0] = ops.variable(f"{result.name}/aligned", result.dtype)
            ops.node("Slice", [padded, [0], [channels], [1]], [result])
    tidy(graph)
