"""A head's convolution, with its 255 or so outputs padded to a number that tensor cores take."""

import onnx_graphsurgeon as gs

from builder.graph.edit import Ops, tidy
from builder.rewrites.convolutions import add_zero_channels, is_plain_half_convolution

_VECTOR = 8  # 16-bit values in the 16 bytes that a kernel stores at once


def align_channels(graph: gs.Graph) -> None:
    ops = Ops(graph, "align")
    for node in list(graph.nodes):
        # The Slice is free only where it joins the cast or the reordering that ends a head.
        readers = {reader.op for reader in node.outputs[0].outputs}
        if not is_plain_half_convolution(node) or not readers <= {"Cast", "Reshape", "Transpose"}:
            continue
        channels = node.inputs[1].shape[0]
        if extra := -channels % _VECTOR:
            add_zero_channels(ops, node, 0, extra)
            result = node.outputs[0]
            padded = node.outputs[0] = ops.variable(f"{result.name}/aligned", result.dtype)
            ops.node("Slice", [padded, [0], [channels], [1]], [result])
    tidy(graph)
