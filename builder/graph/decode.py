"""YOLO heads to boxes and scores, in standard operators and float32.

The levels are joined first, with what differs between them in tables that have a row for each
prediction. So TensorRT compiles one decoder, and it can run on the candidates alone.
"""

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import ArrayLike

from builder.graph.edit import Ops
from builder.graph.heads import DISTANCE_BINS, Decoded, Grid, Match
from builder.graph.predictions import Predictions
from builder.graph.ssd import SsdMatch, ssd_boxes_and_scores
from builder.recipe.schema import Head
from builder.tensors import TensorSpec

_LARGEST_EXPONENT = 20.0  # far past any picture, and a box's area still fits float32


@dataclass(frozen=True)
class Anchored:
    """One row for each anchor of each cell: [batch, rows, ...], or in a table [rows, ...]."""

    head: Head
    squashed: bool  # with new_coords, the network's last activation is the sigmoid
    box_values: tuple[gs.Tensor, gs.Tensor]
    tables: tuple[gs.Tensor, ...]
    objectness: gs.Tensor
    probabilities: gs.Tensor
    class_values: gs.Tensor  # as they came in, before any sigmoid

    def centres_and_sizes(self, ops: Ops, *columns: gs.Tensor) -> tuple[gs.Tensor, gs.Tensor]:
        """In input pixels, from any rows of `box_values` and `tables`."""
        offsets, growth, origins, reaches, anchors = columns
        centres = ops("Add", ops("Mul", _squash(ops, offsets, self.squashed), reaches), origins)
        if self.squashed or self.head.type == "yolov5":
            root = ops("Mul", _squash(ops, growth, self.squashed), 2.0)
            return centres, ops("Mul", ops("Mul", root, root), anchors)
        return centres, ops("Mul", ops("Exp", ops("Min", growth, _LARGEST_EXPONENT)), anchors)

    def predictions(self, ops: Ops) -> Predictions:
        def corners(ops: Ops, *columns: gs.Tensor) -> gs.Tensor:
            return _corners(ops, *self.centres_and_sizes(ops, *columns))

        scores = ops("Mul", self.objectness, self.probabilities)
        return Predictions(scores, self.box_values, self.tables, corners)


def predictions(ops: Ops, head: Head, match: Match) -> Predictions:
    if isinstance(match, SsdMatch):
        boxes, scores = ssd_boxes_and_scores(ops, head, match)
        return Predictions(scores, (boxes,))
    if isinstance(match, Decoded):
        return _from_decoded(ops, head, match)
    if head.type == "yolov8":
        return _from_distances(ops, head, match)
    alike = itertools.groupby(match, partial(_has_new_coords, head))
    parts = [_from_anchors(ops, head, list(grids)).predictions(ops) for _, grids in alike]
    if len(parts) == 1:
        return parts[0]
    boxes = ops.concat([part.boxes(ops) for part in parts], 1)
    return Predictions(ops.concat([part.scores for part in parts], 1), (boxes,))


def fastmot_records(ops: Ops, head: Head, grid: Grid) -> gs.Tensor:
    """What FastMOT's YoloLayer_TRT plugin writes for one level."""
    rows = _from_anchors(ops, head, [grid])
    centres, sizes = rows.centres_and_sizes(ops, *rows.box_values, *rows.tables)
    pixels = ops("Mul", _grid_size(ops, grid), float(grid.level.stride))
    top_left = ops("Sub", centres, ops("Mul", sizes, 0.5))
    fields = [
        ops("Div", top_left, pixels),
        ops("Div", sizes, pixels),
        rows.objectness,
        ops.to_float(ops("ArgMax", rows.class_values, axis=2)),
        ops("ReduceMax", rows.probabilities, [2]),
    ]
    return ops("Reshape", ops.concat(fields, 2), [0, -1, 1, 1])


def from_fastmot_records(ops: Ops, head: Head, size: tuple[int, int]) -> Predictions:
    """The graph's outputs, which are records for an input of that size, as boxes and scores."""
    records = ops.concat([ops("Reshape", level, [0, -1, 7]) for level in ops.graph.outputs], 1)
    top_left, sizes, objectness, kind, probability = ops.split(records, [2, 2, 1, 1, 1], 2)
    claimed = ops("Equal", kind, np.arange(head.class_count(), dtype=np.float32))
    scores = ops("Where", claimed, ops("Mul", objectness, probability), 0.0)
    fractions = ops.concat([top_left, ops("Add", top_left, sizes)], 2)
    return Predictions(scores, (ops("Mul", fractions, np.array(size[::-1] * 2, np.float32)),))


def _output(ops: Ops, spec: TensorSpec) -> gs.Tensor:
    return next(tensor for tensor in ops.graph.outputs if tensor.name == spec.name)


def _corners(ops: Ops, centres: gs.Tensor, sizes: gs.Tensor) -> gs.Tensor:
    half = ops("Mul", sizes, 0.5)
    return ops.concat([ops("Sub", centres, half), ops("Add", centres, half)], 2)


def _from_decoded(ops: Ops, head: Head, match: Decoded) -> Predictions:
    rows = _output(ops, match.tensor)
    if match.channels_first:
        rows = ops("Transpose", rows, perm=[0, 2, 1])
    if head.type == "yolov8":
        centres, sizes, scores = ops.split(rows, [2, 2, head.class_count()], 2)
    else:
        centres, sizes, objectness, classes = ops.split(rows, [2, 2, 1, head.class_count()], 2)
        scores = ops("Mul", objectness, classes)
    return Predictions(scores, (centres, sizes), (), _corners)


def _grid_size(ops: Ops, grid: Grid) -> gs.Tensor:
    """[columns, rows], as floats: a constant unless the picture's size varies."""
    spec = grid.tensors[0]
    axes = [grid.arrangement.index("w"), grid.arrangement.index("h")]
    if all(spec.min[axis] == spec.max[axis] for axis in axes):
        return ops.constant([float(spec.opt[axis]) for axis in axes])
    return ops.to_float(ops("Gather", ops("Shape", _output(ops, spec)), axes))


def _cells(grid: Grid) -> np.ndarray:
    """[column, row] of each cell of the largest picture."""
    row_axis = grid.arrangement.index("h")
    rows, columns = grid.tensors[0].max[row_axis : row_axis + 2]
    return np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=2)


def _table(ops: Ops, grids: list[Grid], entries: list[ArrayLike]) -> gs.Tensor:
    """[rows, width], from each level's entry, which broadcasts to [anchor, row, column, width]."""
    parts = []
    for grid, entry in zip(grids, entries, strict=True):
        spec, axis = grid.tensors[0], grid.arrangement.index("h")
        anchors, width = _rows_per_cell(grid), np.shape(entry)[-1]
        shape = anchors, *spec.max[axis : axis + 2], width
        values = np.broadcast_to(entry, shape).astype(np.float32)
        if spec.min[axis : axis + 2] == shape[1:3]:
            parts.append(ops.constant(values.reshape(-1, width)))
        else:
            ends = ops("Gather", ops("Shape", _output(ops, spec)), [axis, axis + 1])
            parts.append(ops("Reshape", ops("Slice", values, [0, 0], ends, [1, 2]), [-1, width]))
    if all(isinstance(part, gs.Constant) for part in parts):
        return ops.constant(np.concatenate([part.values for part in parts]))
    return ops.concat(parts, 0)


def _rows(ops: Ops, grid: Grid, index: int, width: int) -> gs.Tensor:
    """One of the level's tensors as [batch, rows, width]: by anchor, and then by cell."""
    tensor, anchors = _output(ops, grid.tensors[index]), _rows_per_cell(grid)
    if grid.arrangement == "bhwc":
        tensor = ops(
            "Transpose", ops("Reshape", tensor, [0, -1, anchors, width]), perm=[0, 2, 1, 3]
        )
    elif grid.arrangement == "bchw":
        tensor = ops(
            "Transpose", ops("Reshape", tensor, [0, anchors, width, -1]), perm=[0, 1, 3, 2]
        )
    return ops("Reshape", tensor, [0, -1, width])


def _rows_per_cell(grid: Grid) -> int:
    return grid.level.anchor_count() or 1  # YOLOv8 has no anchors


def _has_new_coords(head: Head, grid: Grid) -> bool:
    return bool(head.new_coords if grid.level.new_coords is None else grid.level.new_coords)


def _squash(ops: Ops, values: gs.Tensor, squashed: bool) -> gs.Tensor:
    return values if squashed else ops("Sigmoid", values)


def _from_anchors(ops: Ops, head: Head, grids: list[Grid]) -> Anchored:
    """The levels must agree on new_coords."""
    classes, squashed = head.class_count(), _has_new_coords(head, grids[0])
    rows = ops.concat([_rows(ops, grid, 0, 5 + classes) for grid in grids], 1)
    offsets, growth, objectness, class_values = ops.split(rows, [2, 2, 1, classes], 2)
    origins: list[ArrayLike] = []
    reaches: list[ArrayLike] = []
    anchors: list[ArrayLike] = []
    for grid in grids:
        stride = grid.level.stride
        scale = grid.level.scale_xy or (2.0 if head.type == "yolov5" else 1.0)
        origins.append((_cells(grid) - (scale - 1) / 2) * stride)
        reaches.append([scale * stride])
        anchors.append(np.reshape(grid.level.anchor_sizes(), (-1, 1, 1, 2)))
    return Anchored(
        head,
        squashed,
        (offsets, growth),
        tuple(_table(ops, grids, entries) for entries in (origins, reaches, anchors)),
        _squash(ops, objectness, squashed),
        _squash(ops, class_values, squashed),
        class_values,
    )


def _from_distances(ops: Ops, head: Head, grids: list[Grid]) -> Predictions:
    widths = [4 * DISTANCE_BINS, head.class_count()]
    pairs = [
        ops.split(_rows(ops, grid, 0, sum(widths)), widths, 2)
        if len(grid.tensors) == 1
        else [_rows(ops, grid, index, width) for index, width in enumerate(widths)]
        for grid in grids
    ]
    bins, logits = (ops.concat(list(levels), 1) for levels in zip(*pairs, strict=True))
    centres = _table(ops, grids, [np.tile(_cells(grid) + 0.5, 2) for grid in grids])
    strides = _table(ops, grids, [[grid.level.stride] for grid in grids])
    return Predictions(ops("Sigmoid", logits), (bins,), (centres, strides), _corners_from_bins)


def _corners_from_bins(
    ops: Ops, bins: gs.Tensor, centres: gs.Tensor, strides: gs.Tensor
) -> gs.Tensor:
    weights = ops("Softmax", ops("Reshape", bins, [0, -1, 4, DISTANCE_BINS]), axis=3)
    outward = np.outer([-1, -1, 1, 1], np.arange(DISTANCE_BINS)).astype(np.float32)
    distances = ops("ReduceSum", ops("Mul", weights, outward), [3], keepdims=0)
    return ops("Mul", ops("Add", centres, distances), strides)
