"""Concats that cost fewer kernels, where launching them takes longer than their arithmetic.

TensorRT-RTX 1.6 fuses no activation into a convolution whose result is concatenated.
"""

import numpy as np
import onnx_graphsurgeon as gs

from builder.graph.edit import Ops, exposed, producer, replace_uses, tidy
from builder.graph.trace import Trace
from builder.rewrites.convolutions import add_zero_channels, is_plain_half_convolution, is_pointwise


def cheapen_concats(graph: gs.Graph, shapes: Trace) -> None:
    ops, kept = Ops(graph, "concat"), exposed(graph)
    for node in list(graph.nodes):
        if node.op != "Concat" or node.attrs["axis"] != 1 or node.outputs[0].name in kept:
            continue
        result = node.outputs[0]
        if not all(map(is_pointwise, result.outputs)) or not (shape := shapes[result].shape):
            continue
        summed = len(node.inputs) == 2 and _as_a_sum(ops, node.inputs[0], node.inputs[1], kept)
        if not summed:  # behind a Reshape, the Concat is one copy and no obstacle to fusion
            flat = ops.concat([ops("Reshape", tensor, [0, 0, -1]) for tensor in node.inputs], 1)
            summed = ops("Reshape", flat, [0, 0, *shape[2:]])
        replace_uses(result, summed)
    tidy(graph)


def _as_a_sum(ops: Ops, first: gs.Tensor, second: gs.Tensor, kept: set[str]) -> gs.Tensor | None:
    """[a | b] as [a | 0] + [0 | b], which holds since SiLU leaves zeros as they are."""
    bypass = _convolution_behind(second, kept)
    if not bypass or len(first.outputs) > 1 or first.name in kept:
        return None
    width = bypass.inputs[1].shape[0]
    if last := _convolution_behind(first, kept):
        add_zero_channels(ops, bypass, last.inputs[1].shape[0], 0)
        add_zero_channels(ops, last, 0, width)
        return ops("Add", first, second)

    # Residual blocks add nothing to the zeros, so b can ride along from where the trunk starts.
    trunk, branches, readers = first, [], []
    while (block := producer(trunk)) and block.op == "Add":
        trunk = block.inputs[0]
        branches.append(_convolution_behind(block.inputs[1], kept))
        readers += [reader for reader in trunk.outputs if reader is not block]
        if trunk.name in kept:
            return None
    entry = _convolution_behind(trunk, kept, shared=True)
    if not (entry and all(branches) and all(map(is_plain_half_convolution, readers))):
        return None
    shapes = [[tensor.shape[1:] for tensor in node.inputs[1:]] for node in (entry, bypass)]
    alike = entry.attrs == bypass.attrs and shapes[0] == shapes[1]
    whole = all(node and node.inputs[1].shape[0] == entry.inputs[1].shape[0] for node in branches)
    if not (alike and whole and entry.inputs[0] is bypass.inputs[0]):
        return None
    for index, tensor in enumerate(entry.inputs[1:], 1):
        entry.inputs[index] = ops.constant(
            np.concatenate([tensor.values, bypass.inputs[index].values])
        )
    for branch in filter(None, branches):
        add_zero_channels(ops, branch, 0, width)
    for reader in readers:
        widths = (0, 0), (0, width), (0, 0), (0, 0)
        reader.inputs[1] = ops.constant(np.pad(reader.inputs[1].values, widths))
    return first


def _convolution_behind(tensor: gs.Tensor, kept: set[str], shared: bool = False) -> gs.Node | None:
    """The one of which this is the SiLU, if nothing else sees any part of that."""
    product = producer(tensor)
    if not product or product.op != "Mul" or (len(tensor.outputs) > 1 and not shared):
        return None
    source, gate = product.inputs
    convolution, sigmoid = producer(source), producer(gate)
    is_silu = sigmoid and sigmoid.op == "Sigmoid" and sigmoid.inputs[0] is source
    private = (len(source.outputs), len(gate.outputs)) == (2, 1)
    private = private and kept.isdisjoint((tensor.name, source.name, gate.name))
    return (
        convolution
        if is_silu and private and convolution and is_plain_half_convolution(convolution)
        else None
    )
