"""SSD's priors and decode, for `head.type: ssd` and for the plugins in UFF files."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from builder.errors import InputError, listing
from builder.graph.edit import Ops
from builder.recipe.priors import Priors, validate_priors
from builder.recipe.schema import Head
from builder.tensors import Interface, TensorSpec

BoxCode = Literal["corners", "centre", "scaled_corners", "centre_yx"]
BOX_CODES: tuple[BoxCode, ...] = ("corners", "centre", "scaled_corners", "centre_yx")  # NMS_TRT's
_SMALL_BOX = 0.1  # the size of the first map's first prior
_USUAL_STRIDES = (16, 32, 64, 128, 256, 512)
_LARGEST_GROWTH = 20.0  # as an exponent: a box's area still fits float32


@dataclass(frozen=True)
class SsdMatch:
    offsets: TensorSpec
    classes: TensorSpec  # the background comes first
    priors: Priors  # with its feature maps filled in
    image_size: tuple[int, int]


def prior_boxes(priors: Priors, image_size: tuple[int, int] = (1, 1)) -> list[NDArray]:
    """For each feature map, corners [priors, 4] as fractions of the image, row by row."""
    grids, ratios = priors.grids(), priors.aspect_ratios
    spaced = np.linspace(priors.sizes[0], priors.sizes[-1], len(grids))
    sizes = [*(priors.sizes if len(priors.sizes) == len(grids) else spaced), 1.0]
    stretch = min(image_size) / np.array(image_size[::-1])  # sizes refer to the shorter side
    levels = []
    for level, (rows, columns) in enumerate(grids):
        size = sizes[level]
        if level == 0 and priors.reduce_first:
            kinds = [(_SMALL_BOX, ratios[0]), (size, ratios[1]), (size, ratios[2])]
        else:
            kinds = [*((size, ratio) for ratio in ratios), (math.sqrt(size * sizes[level + 1]), 1)]
        halves = np.array([(s * math.sqrt(r), s / math.sqrt(r)) for s, r in kinds]) * stretch / 2
        cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=2)
        centres = ((cells + 0.5) / (columns, rows)).reshape(-1, 1, 2)
        levels.append(np.concatenate([centres - halves, centres + halves], 2).reshape(-1, 4))
    return levels


def decode_boxes(
    ops: Ops, offsets: gs.Tensor, priors: gs.Tensor, variances: gs.Tensor, code: BoxCode
) -> gs.Tensor:
    """Corners, from tensors that hold four numbers on their last axis and broadcast."""
    if code == "centre_yx":
        offsets = ops("Gather", offsets, [1, 0, 3, 2], axis=-1)
    steps = ops("Mul", offsets, variances)
    if code == "corners":
        return ops("Add", priors, steps)
    near, far = ops.split(priors, [2, 2], -1)
    sizes = ops("Sub", far, near)
    if code == "scaled_corners":
        return ops("Add", priors, ops("Mul", steps, ops.concat([sizes, sizes], -1)))
    shifts, growth = ops.split(steps, [2, 2], -1)
    centres = ops("Add", ops("Mul", shifts, sizes), ops("Mul", ops("Add", near, far), 0.5))
    halves = ops("Mul", ops("Exp", ops("Min", growth, _LARGEST_GROWTH)), ops("Mul", sizes, 0.5))
    return ops.concat([ops("Sub", centres, halves), ops("Add", centres, halves)], -1)


def match_ssd(head: Head, model: Interface) -> SsdMatch:
    offsets, classes = _predictions(model.outputs)
    if classes.opt[2] != head.class_count() + 1:
        raise InputError(
            f"head.classes gives {head.class_count()} classes, but output {classes} holds the "
            f"background and then each class: {classes.opt[2] - 1} classes would fit."
        )
    size, priors = _image_size(model.inputs), head.priors or Priors()
    if not priors.feature_maps:
        maps = tuple(tuple(-(-side // stride) for side in size) for stride in _USUAL_STRIDES)
        priors = replace(priors, feature_maps=maps)
        validate_priors(priors)
    counts = [len(level) for level in prior_boxes(priors)]
    if sum(counts) != offsets.opt[1]:
        maps_text = listing(f"{rows}x{columns}" for rows, columns in priors.grids())
        raise InputError(
            f"head.priors gives {sum(counts)} priors on feature maps {maps_text}, but output "
            f"{offsets} has {offsets.opt[1]}. Correct feature_maps, aspect_ratios or reduce_first "
            "from the anchor_generator of the model's pipeline.config."
        )
    return SsdMatch(offsets, classes, priors, size)


def ssd_boxes_and_scores(ops: Ops, head: Head, match: SsdMatch) -> tuple[gs.Tensor, gs.Tensor]:
    """Corners [batch, N, 4] in input pixels, and scores [batch, N, classes]."""
    outputs = {tensor.name: tensor for tensor in ops.graph.outputs}
    priors, pixels = match.priors, match.image_size[::-1] * 2
    corners = ops.constant(np.concatenate(prior_boxes(priors, match.image_size)) * pixels)
    offsets = ops("Reshape", outputs[match.offsets.name], [0, -1, 4])
    boxes = decode_boxes(ops, offsets, corners, ops.constant(priors.variances), "centre_yx")
    scores = outputs[match.classes.name]
    if priors.activation != "none":
        scores = ops(priors.activation.title(), scores)
    return boxes, ops("Slice", scores, [1], [head.class_count() + 1], [2])


def _predictions(outputs: tuple[TensorSpec, ...]) -> tuple[TensorSpec, TensorSpec]:
    """With three classes the two look alike, and then the boxes are the first."""
    for offsets, classes in (outputs, outputs[::-1]) if len(outputs) == 2 else ():
        is_boxes = offsets.opt[2:] in ((4,), (1, 4))
        if is_boxes and len(classes.opt) == 3 and classes.opt[:2] == offsets.opt[:2]:
            return offsets, classes
    raise InputError(
        "An ssd head needs two outputs, box offsets [batch, priors, 4] and class predictions "
        f"[batch, priors, 1 + classes], but the model has {listing(outputs)}. Name them in "
        "outputs: in an Object Detection API graph they are concat and concat_1."
    )


def _image_size(inputs: tuple[TensorSpec, ...]) -> tuple[int, int]:
    for spec in inputs:
        if spec.layout and spec.min[1:] == spec.max[1:]:
            return spec.image_size
    raise InputError(
        "An ssd head's priors need an image input of fixed height and width. The model's inputs: "
        f"{listing(inputs)}."
    )
