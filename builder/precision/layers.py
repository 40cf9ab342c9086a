"""The weighted layers of a graph: what can be quantized, and what it costs to leave one out."""

import math
from dataclasses import dataclass

import onnx_graphsurgeon as gs

from builder.graph.edit import producer
from builder.graph.trace import Trace

_FP8_MOST_TAPS = 32
_FP8_FEWEST_CHANNELS = 17
_REORDERING = ("Reshape", "Transpose")


@dataclass(frozen=True)
class Layer:
    node: gs.Node
    macs: int

    @property
    def name(self) -> str:
        return self.node.name


def is_weighted(node: gs.Node) -> bool:
    return node.op in ("Conv", "ConvTranspose", "Gemm", "MatMul") and not _is_expectation(node)


def _is_expectation(node: gs.Node) -> bool:
    """YOLOv8's decode spells a probability-weighted mean as a convolution with one output."""
    if node.op != "Conv" or not isinstance(node.inputs[1], gs.Constant):
        return False
    source = producer(node.inputs[0])
    while source and source.op in _REORDERING:
        source = producer(source.inputs[0])
    return source is not None and source.op == "Softmax" and node.inputs[1].shape[0] == 1


def can_quantize(node: gs.Node, precision: str) -> bool:
    """Products of two activations stay in FP16, where TensorRT has its fused attention."""
    if not is_weighted(node) or isinstance(node.inputs[0], gs.Constant):
        return False
    weights = node.inputs[1]
    if not isinstance(weights, gs.Constant) or weights.dtype != "float32":
        return False
    if node.op == "MatMul":
        return len(weights.shape) == 2
    grouped = node.attrs.get("group", 1) > 1
    if precision != "fp8" or node.op == "Gemm":
        return node.op != "ConvTranspose" or not grouped
    # TensorRT has no FP8 kernels for the rest.
    small = math.prod(weights.shape[2:]) <= _FP8_MOST_TAPS
    wide = min(weights.shape[:2]) >= _FP8_FEWEST_CHANNELS
    return node.op == "Conv" and not grouped and small and wide


def output_channel_axis(node: gs.Node) -> int:
    if node.op == "Gemm":
        return 0 if node.attrs.get("transB") else 1
    return 0 if node.op == "Conv" else 1


def weighted_layers(graph: gs.Graph, traced: Trace) -> list[Layer]:
    return [Layer(node, _macs(node, traced)) for node in graph.nodes if is_weighted(node)]


def _macs(node: gs.Node, traced: Trace) -> int:
    source, weights, result = (traced[t].shape or (1,) for t in (*node.inputs[:2], node.outputs[0]))
    if node.op in ("Conv", "ConvTranspose"):
        return math.prod(result if node.op == "Conv" else source) * math.prod(weights[1:])
    return math.prod(result) * source[0 if node.attrs.get("transA") else -1]
