"""Greedy per-class NMS in standard operators, with fixed output shapes.

TensorRT-RTX builds neither NonMaxSuppression nor plugins. A fixed number of steps does build, can
be captured in a CUDA graph, and is exact: each step keeps the best candidate left and strikes out
those that it overlaps. The steps are all the cost, so with few enough candidates every overlap is
worked out beforehand, and a step only looks up a row.
"""

import math

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto

from builder.graph.edit import PLUGIN_DOMAIN, Ops
from builder.graph.predictions import Predictions, pick_rows
from builder.recipe.schema import Nms
from builder.tensors import Shape

OUTPUTS = ("num_detections", "detection_boxes", "detection_scores", "detection_classes")
_STEPS_PER_TURN = 10
_LONGEST_ROW = 3072  # of one TopK
_MOST_TABULATED = 1024  # candidates; the table grows with their square
# With a lower threshold, the plugin fills its outputs with rejected boxes, at a score of -32768.
_PLUGINS_LOWEST_THRESHOLD = 0.008


def suppress(ops: Ops, found: Predictions, shapes: list[Shape], settings: Nms) -> list[gs.Tensor]:
    """The tensors of OUTPUTS, best first, with zeros past each image's count.

    `shapes` are those that the scores can have, from the smallest to the largest.
    """
    if settings.plugin:
        return _efficient_nms(ops, found.boxes(ops), found.scores, settings)
    boxes, scores, classes, count = _candidates(ops, found, shapes, settings)
    # Ranks are distinct, so no tie is left for TensorRT to break in its own way.
    ranks = np.arange(count, 0, -1, dtype=np.float32)
    standing = ops("Where", ops("Greater", scores, settings.score_threshold), ranks, 0.0)
    settled = _greedy_loop(ops, standing, boxes, classes, settings, count)
    most = settings.max_detections
    kept_ranks = ops("Relu", ops("Neg", settled))
    if count < most:
        kept_ranks = ops("Pad", kept_ranks, [0, 0, 0, most - count])
    kept_ranks, _ = ops.several(2, "TopK", kept_ranks, [most], axis=1)
    valid = ops("Greater", kept_ranks, 0.0)
    places = ops("Sub", float(count), ops("Max", kept_ranks, 1.0))
    indices = ops("Cast", places, to=TensorProto.INT64)

    def kept(values: gs.Tensor) -> gs.Tensor:
        return ops("Where", valid, ops("GatherElements", values, indices, axis=1), 0.0)

    return [
        ops("Cast", ops("ReduceSum", ops.to_float(valid), [1]), to=TensorProto.INT32),
        ops("Where", ops("Unsqueeze", valid, [2]), pick_rows(ops, boxes, indices), 0.0),
        kept(scores),
        ops("Cast", kept(classes), to=TensorProto.INT32),
    ]


def _efficient_nms(ops: Ops, boxes: gs.Tensor, scores: gs.Tensor, settings: Nms) -> list[gs.Tensor]:
    if not settings.multi_label:  # to the plugin, every class of a box is a candidate
        beaten = ops("Sign", ops("Sub", scores, ops("ReduceMax", scores, [2])))  # -1, or else 0
        scores = ops("Add", ops("Mul", scores, ops("Add", beaten, 1.0)), beaten)
    threshold = max(settings.score_threshold, 1e-30)
    # A power of two rounds nothing.
    gain = 2.0 ** max(math.ceil(math.log2(_PLUGINS_LOWEST_THRESHOLD / threshold)), 0)
    results = ops.several(
        len(OUTPUTS),
        "EfficientNMS_TRT",
        boxes,
        ops("Mul", scores, gain) if gain > 1 else scores,
        plugin_version="1",
        background_class=-1,
        box_coding=0,
        score_activation=0,
        max_output_boxes=settings.max_detections,
        score_threshold=threshold * gain,
        iou_threshold=max(settings.iou_threshold, 1e-9),  # it refuses 0
    )
    ops.graph.nodes[-1].domain = PLUGIN_DOMAIN
    most = settings.max_detections
    declared = (np.int32, [1]), (np.float32, [most, 4]), (np.float32, [most]), (np.int32, [most])
    for tensor, (dtype, sizes) in zip(results, declared, strict=True):
        tensor.dtype, tensor.shape = np.dtype(dtype), ["batch", *sizes]
    if gain > 1:
        results[2] = ops("Mul", results[2], 1 / gain)
    return results


def _candidates(
    ops: Ops, found: Predictions, shapes: list[Shape], settings: Nms
) -> tuple[gs.Tensor, gs.Tensor, gs.Tensor, int]:
    """Boxes, scores and classes (as floats) in falling order of score, and how many they are."""
    (_, fewest, class_count), (_, most, _) = shapes[0], shapes[-1]
    count, scores = min(settings.max_candidates, most), found.scores
    if fewest < count:  # TopK's K is fixed, and a small picture has fewer boxes than that
        scores = ops("Pad", scores, [0, 0, 0, 0, count - fewest, 0], -1.0)
    best = ops("ReduceMax", scores, [2], keepdims=0)
    top_scores, indices = _top(ops, best, count, most if fewest == most else None)
    scores = pick_rows(ops, scores, indices)
    if fewest < count:
        indices = ops("Min", indices, ops("Sub", ops.size(found.scores, 1), 1))
    boxes = found.boxes(ops, indices)
    if not settings.multi_label:
        return boxes, top_scores, ops.to_float(ops("ArgMax", scores, axis=2, keepdims=0)), count
    # Each of the K best (box, class) pairs belongs to one of the K best boxes.
    count = min(settings.max_candidates, count * class_count)
    top_scores, pairs = ops.several(2, "TopK", ops("Reshape", scores, [0, -1]), [count], axis=1)
    indices = ops("Div", pairs, class_count)
    classes = ops("Sub", pairs, ops("Mul", indices, class_count))
    return pick_rows(ops, boxes, indices), top_scores, ops.to_float(classes), count


def _top(ops: Ops, values: gs.Tensor, count: int, length: int | None) -> list[gs.Variable]:
    """TopK gives a row to one block of threads, so a long one goes in parts, then their best."""
    longest = max(3 * count, _LONGEST_ROW)
    if length is None or length <= longest:
        return ops.several(2, "TopK", values, [count], axis=1)
    parts = -(-length // longest)
    each = -(-length // parts)
    padded = ops("Pad", values, [0, 0, 0, parts * each - length], np.finfo(np.float32).min)
    best, places = ops.several(2, "TopK", ops("Reshape", padded, [0, parts, each]), [count], axis=2)
    places = ops("Reshape", ops("Add", places, np.arange(parts)[:, None] * each), [0, -1])
    best, chosen = _top(ops, ops("Reshape", best, [0, -1]), count, parts * count)
    return [best, ops("GatherElements", places, chosen, axis=1)]


def _greedy_loop(
    ops: Ops, standing: gs.Tensor, boxes: gs.Tensor, classes: gs.Tensor, settings: Nms, count: int
) -> gs.Tensor:
    """A candidate's rank is positive while it waits, negative once kept, and 0 once struck out."""
    fields = [*(ops("Gather", boxes, side, axis=2) for side in range(4)), classes]
    steps = min(settings.max_detections, count)
    turns = -(-steps // _STEPS_PER_TURN)
    table = None
    if count <= _MOST_TABULATED:
        across, down = ([ops("Unsqueeze", field, [axis]) for field in fields] for axis in (1, 2))
        table = _rivals(ops, across, down, settings.iou_threshold)

    outer = ops.graph
    body = ops.graph = gs.Graph(name="nms_steps", opset=outer.opset)
    ranks = ops.variable("nms/ranks", np.float32)
    body.inputs = [ops.variable("nms/turn", np.int64), ops.variable("nms/go", np.bool_), ranks]
    for _ in range(-(-steps // turns)):  # a step too many only keeps a box that is then left out
        best = ops("Max", ops("ReduceMax", ranks, [1]), 0.5)
        index = ops("Cast", ops("Sub", float(count), best), to=TensorProto.INT64)
        if table is None:
            own = [ops("GatherElements", field, index, axis=1) for field in fields]
            rivals = _rivals(ops, fields, own, settings.iou_threshold)
        else:
            rivals = ops("GatherND", table, index, batch_dims=1)
        spared = ops("Where", rivals, ops("Min", ranks, 0.0), ranks)
        ranks = ops("Where", ops("Equal", ranks, best), ops("Neg", ranks), spared)
    # TensorRT counts the loop, instead of testing it on the host, only if this is a Constant node.
    go_on = ops("Constant", value=ops.constant(True))
    body.outputs = [go_on, ranks]
    go_on.dtype, ranks.dtype = np.bool_, np.float32
    body.inputs[0].shape = body.inputs[1].shape = go_on.shape = ()
    ops.graph = outer

    settled = ops("Loop", turns, gs.Variable.empty(), standing, body=body)
    return ops("Reshape", settled, ops("Shape", standing))  # inference loses a loop's shapes


def _rivals(
    ops: Ops, first: list[gs.Tensor], second: list[gs.Tensor], threshold: float
) -> gs.Tensor:
    """Whether two candidates, each as left, top, right, bottom and class, cannot both be kept."""

    def shared_extent(low: int, high: int) -> gs.Tensor:
        start, end = ops("Max", first[low], second[low]), ops("Min", first[high], second[high])
        return ops("Relu", ops("Sub", end, start))

    def area(box: list[gs.Tensor]) -> gs.Tensor:
        return ops("Relu", ops("Mul", ops("Sub", box[2], box[0]), ops("Sub", box[3], box[1])))

    shared = ops("Mul", shared_extent(0, 2), shared_extent(1, 3))
    union = ops("Sub", ops("Add", area(first), area(second)), shared)
    overlapping = ops("Greater", shared, ops("Mul", union, threshold))
    return ops("And", overlapping, ops("Equal", first[4], second[4]))
