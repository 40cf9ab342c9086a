"""Every operation that is supported, and what to say of those that are not."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from builder.errors import InputError, listing
from builder.parsers.uff import arithmetic, detection, layers, movement
from builder.parsers.uff.network import Value
from builder.parsers.uff.nodes import Node


@dataclass(frozen=True)
class Operation:
    convert: Callable[..., Value | list[Value]]  # from the network, the node and its operands
    operands: int
    variadic: bool

    @classmethod
    def of(cls, convert: Callable[..., Value | list[Value]]) -> "Operation":
        signature = inspect.getfullargspec(convert)
        return cls(convert, len(signature.args) - 2, signature.varargs is not None)


_CONVERTERS: dict[str, Callable[..., Value | list[Value]]] = {
    "Activation": arithmetic.activation,
    "ArgMax ArgMin": arithmetic.arg_extreme,
    "BatchNorm _FusedBatchNorm _FusedBatchNormV2 _FusedBatchNormV3": layers.batch_norm,
    "Binary _AddV2": arithmetic.binary,
    "Concat": movement.concat,
    "Const": arithmetic.const,
    "Conv": layers.conv,
    "ConvTranspose": layers.conv_transpose,
    "ExpandDims": movement.expand_dims,
    "Flatten": movement.flatten,
    "FullyConnected": layers.fully_connected,
    "Gather GatherV2": movement.gather,
    "Identity _StopGradient": arithmetic.identity,
    "LRN": layers.lrn,
    "LeakyRelu _LeakyRelu _LReLU_TRT": arithmetic.leaky_relu,
    "Pad": movement.pad,
    "Pool": layers.pool,
    "Reduce": arithmetic.reduce,
    "Reshape": movement.reshape,
    "Shape": movement.shape_of,
    "Softmax": arithmetic.softmax,
    "Squeeze": movement.squeeze,
    "Stack": movement.stack,
    "StridedSlice": movement.strided_slice,
    "Transpose": movement.transpose,
    "Unary": arithmetic.unary,
    "_AvgPool _MaxPool": layers.tensorflow_pool,
    "_BatchMatMul _BatchMatMulV2": layers.batch_matmul,
    "_BatchTilePlugin_TRT": detection.batch_tile,
    "_Cast": arithmetic.cast,
    "_Clip_TRT _CustomClipPlugin": arithmetic.clip,
    "_FlattenConcat_TRT": detection.flatten_concat,
    "_GridAnchor_TRT _GridAnchorRect_TRT": detection.grid_anchor,
    "_NMS_TRT": detection.nms,
    "_ResizeBilinear _ResizeNearestNeighbor": layers.resize,
    "_ResizeNearest_TRT": layers.resize_nearest_plugin,
    "_Slice": movement.slice_by_size,
}
OPERATIONS = {
    name: Operation.of(convert) for names, convert in _CONVERTERS.items() for name in names.split()
}
_BEYOND_REPAIR = {
    "_TRTEngineOp": "the graph had been through TF-TRT, which put engines in place of its layers; "
    "start from the graph as it was before",
    **dict.fromkeys(("_Split", "_SplitV", "_Unpack"), "UFF lost which of its outputs is read"),
    **dict.fromkeys(("_Switch", "_Merge"), "the graph was frozen in training mode"),
}


def operand_ids(node: Node) -> list[str]:
    """Without control dependencies and GridAnchor's dummies, which look like surplus inputs."""
    if node.operation == "Input":
        return []
    operation = OPERATIONS.get(node.operation)
    return (
        node.inputs[: operation.operands] if operation and not operation.variadic else node.inputs
    )


def require_supported(nodes: Sequence[Node]) -> None:
    lacking: dict[str, list[str]] = {}
    for node in nodes:
        if node.operation not in OPERATIONS and node.operation != "Input":
            lacking.setdefault(node.operation, []).append(f"'{node.id:.200}'")
    if not lacking:
        return
    lines = []
    for name, ids in sorted(lacking.items()):
        reason = f": {_BEYOND_REPAIR[name]}" if name in _BEYOND_REPAIR else ""
        lines.append(f"{name:.60} (at {listing(ids, 4)}{reason})")
    custom = sorted({node.operation for node in nodes if node.operation[:1] == "_"} - set(lacking))
    others = f" Its other custom operations are supported: {listing(custom)}." if custom else ""
    raise InputError(
        f"The UFF model has unsupported operations: {listing(lines, 100)}.{others} Cut the graph "
        "before them with outputs, or build from the frozen TensorFlow .pb."
    )
