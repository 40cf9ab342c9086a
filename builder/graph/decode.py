"""YOLO heads to boxes and scores, in standard operators and float32."""

from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from builder.graph.edit import Ops
from builder.graph.heads import DISTANCE_BINS, Decoded, Grid, Match
from builder.graph.ssd import SsdMatch, ssd_boxes_and_scores
from builder.recipe.schema import Head
from builder.tensors import TensorSpec

_LARGEST_EXPONENT = 20.0  # far past any picture, and a box's area still fits float32


@dataclass(frozen=True)
class Anchored:
    """One row for each anchor of each cell, in input pixels: [batch, rows, ...]."""

    centres: gs.Tensor
    sizes: gs.Tensor
    objectness: gs.Tensor
    probabilities: gs.Tensor
    class_values: gs.Tensor  # as they came in, before any sigmoid


def boxes_and_scores(ops: Ops, head: Head, match: Match) -> tuple[gs.Tensor, gs.Tensor]:
    """Corners [batch, N, 4] and scores [batch, N, classes]."""
    if isinstance(match, SsdMatch):
        return ssd_boxes_and_scores(ops, head, match)
    if isinstance(match, Decoded):
        return _from_decoded(ops, head, match)
    boxes, scores = [], []
    for grid in match:
        if head.type == "yolov8":
            corners, level_scores = _from_distances(ops, head, grid)
        else:
            rows = _from_anchors(ops, head, grid)
            corners = _corners(ops, rows.centres, rows.sizes)
            level_scores = ops("Mul", rows.objectness, rows.probabilities)
        boxes.append(corners)
        scores.append(level_scores)
    return ops.concat(boxes, 1), ops.concat(scores, 1)


def fastmot_records(ops: Ops, head: Head, grid: Grid) -> gs.Tensor:
    """What FastMOT's YoloLayer_TRT plugin writes for one level."""
    rows = _from_anchors(ops, head, grid)
    pixels = ops("Mul", _grid_size(ops, grid), float(grid.level.stride))
    top_left = ops("Sub", rows.centres, ops("Mul", rows.sizes, 0.5))
    fields = [
        ops("Div", top_left, pixels),
        ops("Div", rows.sizes, pixels),
        rows.objectness,
        ops.to_float(ops("ArgMax", rows.class_values, axis=2)),
        ops("ReduceMax", rows.probabilities, [2]),
    ]
    return ops("Reshape", ops.concat(fields, 2), [0, -1, 1, 1])


def from_fastmot_records(
    ops: Ops, head: Head, size: tuple[int, int]
) -> tuple[gs.Tensor, gs.Tensor]:
    """The graph's outputs, which are records for an input of that size, as boxes and scores."""
    records = ops.concat([ops("Reshape", level, [0, -1, 7]) for level in ops.graph.outputs], 1)
    top_left, sizes, objectness, kind, probability = ops.split(records, [2, 2, 1, 1, 1], 2)
    claimed = ops("Equal", kind, np.arange(head.class_count(), dtype=np.float32))
    scores = ops("Where", claimed, ops("Mul", objectness, probability), 0.0)
    fractions = ops.concat([top_left, ops("Add", top_left, sizes)], 2)
    return ops("Mul", fractions, np.array(size[::-1] * 2, np.float32)), scores


def _output(ops: Ops, spec: TensorSpec) -> gs.Tensor:
    return next(tensor for tensor in ops.graph.outputs if tensor.name == spec.name)


def _corners(ops: Ops, centres: gs.Tensor, sizes: gs.Tensor) -> gs.Tensor:
    half = ops("Mul", sizes, 0.5)
    return ops.concat([ops("Sub", centres, half), ops("Add", centres, half)], 2)


def _from_decoded(ops: Ops, head: Head, match: Decoded) -> tuple[gs.Tensor, gs.Tensor]:
    rows = _output(ops, match.tensor)
    if match.channels_first:
        rows = ops("Transpose", rows, perm=[0, 2, 1])
    if head.type == "yolov8":
        centres, sizes, scores = ops.split(rows, [2, 2, head.class_count()], 2)
    else:
        centres, sizes, objectness, classes = ops.split(rows, [2, 2, 1, head.class_count()], 2)
        scores = ops("Mul", objectness, classes)
    return _corners(ops, centres, sizes), scores


def _grid_size(ops: Ops, grid: Grid) -> gs.Tensor:
    """[columns, rows], as floats: a constant unless the picture's size varies."""
    spec = grid.tensors[0]
    axes = [grid.arrangement.index("w"), grid.arrangement.index("h")]
    if all(spec.min[axis] == spec.max[axis] for axis in axes):
        return ops.constant([float(spec.opt[axis]) for axis in axes])
    return ops.to_float(ops("Gather", ops("Shape", _output(ops, spec)), axes))


def _cells(ops: Ops, grid: Grid) -> gs.Tensor:
    """[column, row] of each cell, row by row."""
    spec = grid.tensors[0]
    row_axis = grid.arrangement.index("h")
    rows, columns = spec.max[row_axis : row_axis + 2]
    table = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=2).astype(np.float32)
    if spec.min[row_axis : row_axis + 2] == (rows, columns):
        return ops.constant(table.reshape(-1, 2))
    ends = ops("Gather", ops("Shape", _output(ops, spec)), [row_axis, row_axis + 1])
    return ops("Reshape", ops("Slice", table, [0, 0], ends, [0, 1]), [-1, 2])


def _by_cell(ops: Ops, grid: Grid, spec: TensorSpec, anchors: int, width: int) -> gs.Tensor:
    """The tensor as [batch, anchor, cell, width]."""
    tensor = _output(ops, spec)
    if grid.arrangement == "bahwc":
        return ops("Reshape", tensor, [0, anchors, -1, width])
    if grid.arrangement == "bhwc":
        return ops("Transpose", ops("Reshape", tensor, [0, -1, anchors, width]), perm=[0, 2, 1, 3])
    return ops("Transpose", ops("Reshape", tensor, [0, anchors, width, -1]), perm=[0, 1, 3, 2])


def _from_anchors(ops: Ops, head: Head, grid: Grid) -> Anchored:
    level, classes = grid.level, head.class_count()
    anchors = np.array(level.anchor_sizes(), np.float32).reshape(-1, 1, 2)
    new_coords = head.new_coords if level.new_coords is None else level.new_coords
    scale = level.scale_xy or (2.0 if head.type == "yolov5" else 1.0)

    def squash(values: gs.Tensor) -> gs.Tensor:
        # With new_coords the network's last activation is this sigmoid.
        return values if new_coords else ops("Sigmoid", values)

    table = _by_cell(ops, grid, grid.tensors[0], len(anchors), 5 + classes)
    offsets, growth, objectness, class_values = ops.split(table, [2, 2, 1, classes], 3)
    origins = ops("Sub", _cells(ops, grid), (scale - 1) / 2)
    centres = ops(
        "Mul", ops("Add", ops("Mul", squash(offsets), scale), origins), float(level.stride)
    )
    if new_coords or head.type == "yolov5":
        root = squash(growth)
        sizes = ops("Mul", ops("Mul", root, root), 4 * anchors)
    else:
        sizes = ops("Mul", ops("Exp", ops("Min", growth, _LARGEST_EXPONENT)), anchors)
    class_values = ops("Reshape", class_values, [0, -1, classes])
    return Anchored(
        ops("Reshape", centres, [0, -1, 2]),
        ops("Reshape", sizes, [0, -1, 2]),
        squash(ops("Reshape", objectness, [0, -1, 1])),
        squash(class_values),
        class_values,
    )


def _from_distances(ops: Ops, head: Head, grid: Grid) -> tuple[gs.Tensor, gs.Tensor]:
    widths = [4 * DISTANCE_BINS, head.class_count()]
    if len(grid.tensors) == 1:
        bins, logits = ops.split(_by_cell(ops, grid, grid.tensors[0], 1, sum(widths)), widths, 3)
    else:
        pairs = zip(grid.tensors, widths, strict=True)
        bins, logits = (_by_cell(ops, grid, spec, 1, width) for spec, width in pairs)
    weights = ops("Softmax", ops("Reshape", bins, [0, -1, 4, DISTANCE_BINS]), axis=3)
    outward = np.outer([-1, -1, 1, 1], np.arange(DISTANCE_BINS)).astype(np.float32)
    distances = ops("ReduceSum", ops("Mul", weights, outward), [3], keepdims=0)
    centres = ops("Add", _cells(ops, grid), 0.5)
    corners = ops("Add", ops.concat([centres, centres], 1), distances)
    scores = ops("Sigmoid", ops("Reshape", logits, [0, -1, head.class_count()]))
    return ops("Mul", corners, float(grid.level.stride)), scores
