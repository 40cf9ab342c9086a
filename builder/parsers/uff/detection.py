"""The plugins of an SSD's tail, in standard operators."""

import math

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto

from builder.errors import InputError
from builder.graph.edit import Ops
from builder.graph.nms import suppress
from builder.graph.predictions import Predictions
from builder.graph.ssd import BOX_CODES, decode_boxes, prior_boxes
from builder.parsers.uff.network import IMAGE, Network, Value
from builder.parsers.uff.nodes import Node
from builder.recipe.priors import Priors, validate_priors
from builder.recipe.schema import Nms
from builder.recipe.validation import MOST_CANDIDATES, MOST_CLASSES


def grid_anchor(net: Network, node: Node) -> list[Value]:
    """For each feature map [1, 2, 4 x priors, 1]: the boxes, then their variances."""
    maps, layers = node.integers("featureMapShapes"), node.integer("numLayers", 6)
    per_map = 2 if node.operation == "_GridAnchorRect_TRT" else 1
    if not maps or len(maps) != layers * per_map:
        raise node.error(f"has {len(maps)} featureMapShapes for {layers} layers")
    priors = Priors(
        sizes=(node.number("minSize", 0.2), node.number("maxSize", 0.95)),
        aspect_ratios=tuple(node.numbers("aspectRatios")),
        feature_maps=tuple(zip(maps[::per_map], maps[per_map - 1 :: per_map], strict=True)),
        variances=tuple(node.numbers("variance")),
    )
    try:
        validate_priors(priors, key="its")
    except InputError as error:
        raise node.error(f"describes no anchors: {str(error).rstrip('.')}") from error
    planes = [np.stack(np.broadcast_arrays(b, priors.variances)) for b in prior_boxes(priors)]
    return [net.plain(net.constant(both.reshape(1, 2, -1, 1))) for both in planes]


def batch_tile(net: Network, node: Node, x: Value, tile: Value) -> Value:
    repeats = net.concat([net.size(x.tensor, net.stored_axis(x, 0)), [1, 1, 1]], 0)
    return net.plain(net("Expand", net.arranged(tile, (0, 1, 2, 3)), repeats))


def flatten_concat(net: Network, node: Node, first: Value, *others: Value) -> Value:
    axis = node.integer("axis", 1)
    if node.integer("ignoreBatch", 0) or axis not in (1, 2, 3):
        raise node.error("is supported with axis 1, 2 or 3, and without ignoreBatch")
    parts = [_as_plugins_saw(net, value) for value in (first, *others)]
    joined = net.concat([net("Flatten", part) for part in parts] if axis == 1 else parts, axis)
    return net.plain(net("Reshape", joined, [0, -1, 1, 1]))


def nms(net: Network, node: Node, *inputs: Value) -> list[Value]:
    """Rows of (image, class, score, left, top, right, bottom), and how many are in use."""
    classes, per_class, most = (node.integer(n) for n in ("numClasses", "topK", "keepTopK"))
    if not (1 <= most <= min(per_class, MOST_CANDIDATES) and 1 <= classes <= MOST_CLASSES):
        raise node.error(
            f"has keepTopK {most}, topK {per_class} and numClasses {classes}. keepTopK must be "
            f"from 1 to topK and at most {MOST_CANDIDATES}, and numClasses 1 to {MOST_CLASSES}"
        )
    boxes, scores = _decoded(net, node, inputs, classes)
    threshold = node.number("confidenceThreshold")
    boxes, scores = _best_of_each_class(net, node, boxes, scores, min(threshold, -1.0))
    # Sizes in pixels count both ends, which is the plain overlap of boxes one pixel larger.
    growth = None if node.integer("isNormalized", 1) else [0.0, 0.0, 1.0, 1.0]
    boxes = net("Add", boxes, growth) if growth else boxes
    shape = net.stored_shape(scores)
    settings = Nms(
        score_threshold=threshold,
        iou_threshold=node.number("nmsThreshold"),
        max_detections=most,
        max_candidates=min(per_class * classes, MOST_CANDIDATES),
        multi_label=True,
        plugin=False,
    )
    ops = Ops(net.graph, f"{node.id}/suppress")  # `net` would look for shapes in a loop's body
    count, boxes, scores, kinds = suppress(ops, Predictions(scores, (boxes,)), [shape], settings)
    boxes = net("Clip", net("Sub", boxes, growth) if growth else boxes, 0.0, 1.0)
    used = net("Greater", net.to_float(count), np.arange(most, dtype=np.float32))
    images = net.to_float(net("Range", 0, net("Gather", net("Shape", scores), 0), 1))
    columns = [
        net("Add", net("Unsqueeze", images, [1]), np.zeros(most, np.float32)),
        net("Where", used, net.to_float(kinds), -1.0),
        scores,
    ]
    rows = net.concat([*(net("Unsqueeze", column, [2]) for column in columns), boxes], 2)
    counts = net("Cast", net("Unsqueeze", count, [2, 3]), to=TensorProto.INT64)
    return [net.plain(net("Unsqueeze", rows, [1])), net.plain(counts)]


def _as_plugins_saw(net: Network, value: Value) -> gs.Tensor:
    """Planar after a convolution, and in TensorFlow's order after a Reshape."""
    return value.tensor if value.order == IMAGE else net.arranged(value)


def _decoded(
    net: Network, node: Node, inputs: tuple[Value, ...], classes: int
) -> tuple[gs.Tensor, gs.Tensor]:
    """Corners [batch, priors, 1 or classes, 4] and scores [batch, priors, classes]."""
    positions, code = node.integers("inputOrder", (0, 2, 1)), node.integer("codeType", 3)
    if sorted(positions) != [0, 1, 2] or len(inputs) != 3 or not 0 <= code < len(BOX_CODES):
        raise node.error("needs three inputs, an inputOrder of 0, 1 and 2, and a codeType to 3")
    offsets, scores, priors = (_as_plugins_saw(net, inputs[position]) for position in positions)
    sizes = [math.prod(net.stored_shape(tensor)[1:]) for tensor in (offsets, scores, priors)]
    count, shared = sizes[2] // 8, 1 if node.integer("shareLocation", 1) else classes
    if sizes != [4 * shared * count, classes * count, 8 * count]:
        raise node.error(
            f"is given {sizes[0]} box offsets and {sizes[1]} scores for {count} priors and "
            f"{classes} classes. Correct inputOrder ({positions}), numClasses, featureMapShapes or "
            "the input's shape"
        )
    priors = net("Reshape", priors, [0, 2, count, 1, 4])
    if node.integer("isBatchAgnostic", 1) and isinstance(priors, gs.Constant):
        priors = net("Gather", priors, [0])
    corners, variances = (net("Gather", priors, plane, axis=1) for plane in range(2))
    if node.integer("varianceEncodedInTarget", 0) and BOX_CODES[code] != "centre_yx":
        variances = net.constant([1.0] * 4)
    offsets = net("Reshape", offsets, [0, count, shared, 4])
    scores = net("Reshape", scores, [0, count, classes])
    scores = net("Sigmoid", scores) if node.integer("confSigmoid", 0) else scores
    return decode_boxes(net, offsets, corners, variances, BOX_CODES[code]), scores


def _best_of_each_class(
    net: Network, node: Node, boxes: gs.Tensor, scores: gs.Tensor, rejected: float
) -> tuple[gs.Tensor, gs.Tensor]:
    """Boxes [batch, N, 4], with `rejected` as the score of the background and of all past topK."""
    _, count, classes = net.stored_shape(scores)
    foreground = np.arange(classes) != node.integer("backgroundLabelId", 0)
    kept = min(node.integer("topK"), count, MOST_CANDIDATES)
    best, indices = net.several(2, "TopK", net("Transpose", scores, perm=[0, 2, 1]), [kept], axis=2)
    if net.stored_shape(boxes)[2] == 1:
        if kept < count:
            least = net("Unsqueeze", net("Gather", best, kept - 1, axis=2), [1])
            scores = net("Where", net("Less", scores, least), rejected, scores)
        return net("Squeeze", boxes, [2]), net("Where", foreground, scores, rejected)
    # Each class has boxes of its own, so each of its best becomes a row that only it scores.
    by_class = net("Transpose", boxes, perm=[0, 2, 1, 3])
    sides = net("Expand", net("Unsqueeze", indices, [3]), [1, 1, 1, 4])
    boxes = net("Reshape", net("GatherElements", by_class, sides, axis=2), [0, -1, 4])
    own = net("Equal", np.arange(classes)[:, None, None], np.where(foreground, range(classes), -1))
    scores = net("Where", own, net("Unsqueeze", best, [3]), rejected)
    return boxes, net("Reshape", scores, [0, -1, classes])
