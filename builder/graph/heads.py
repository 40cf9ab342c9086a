"""Matching a recipe's head to the model's outputs, and saying precisely where they disagree."""

from dataclasses import dataclass
from typing import Literal

from builder.errors import InputError, listing
from builder.graph.ssd import SsdMatch, match_ssd
from builder.recipe.schema import Head, Level
from builder.tensors import POINTS, Interface, Shape, TensorSpec, in_layout

DISTANCE_BINS = 16  # of each edge of a YOLOv8 box
# The letters are batch, anchor, channel, height and width.
Arrangement = Literal["bchw", "bhwc", "bahwc"]


@dataclass(frozen=True)
class Grid:
    """One level's tensors: a single one, or YOLOv8's boxes and then its classes."""

    level: Level
    tensors: tuple[TensorSpec, ...]
    arrangement: Arrangement


@dataclass(frozen=True)
class Decoded:
    tensor: TensorSpec
    channels_first: bool


Match = list[Grid] | Decoded | SsdMatch


def match_head(head: Head, model: Interface) -> Match:
    if head.type == "ssd":
        return match_ssd(head, model)
    if not head.levels:
        return _match_decoded(head, model.outputs)
    image = image_input(model)
    grids = [_match_level(head, level, image, model.outputs) for level in head.levels]
    used = {tensor.name for grid in grids for tensor in grid.tensors}
    # A YOLOv5 export may hold the decoded rows beside the raw levels.
    _refuse_unused([o for o in model.outputs if o.name not in used and len(o.opt) != 3])
    return grids


def image_input(model: Interface) -> TensorSpec:
    candidates = [spec for spec in model.inputs if spec.layout]
    if not candidates:
        raise InputError(
            "head.levels are matched by stride, which needs an image input of 4 dimensions. "
            f"The model's inputs: {listing(model.inputs)}."
        )
    return max(candidates, key=lambda spec: spec.image is not None)


def _refuse_unused(outputs: list[TensorSpec]) -> None:
    if outputs:
        raise InputError(
            f"The head does not account for {listing(outputs)}. Complete head.levels, or list "
            "only the head's tensors in outputs."
        )


def _wrong_classes(head: Head, tensor: TensorSpec, fitting: float, reason: str) -> InputError:
    fits = fitting >= 1 and fitting == int(fitting)
    remedy = f"{int(fitting)} classes would fit" if fits else "no number of classes would fit"
    return InputError(
        f"head.classes gives {head.class_count()} classes, but output {tensor} {reason}: {remedy}. "
        "Check head.classes, head.type and the anchors."
    )


def _match_decoded(head: Head, outputs: tuple[TensorSpec, ...]) -> Decoded:
    tensor = next((output for output in outputs if len(output.opt) == 3), None)
    if tensor is None:
        raise InputError(
            "head.levels is empty, so the model must decode by itself into one output of 3 "
            f"dimensions, but it has {listing(outputs)}. Give each level's stride and anchors."
        )
    _refuse_unused([o for o in outputs if o is not tensor and len(o.opt) != 5])
    fields = 4 if head.type == "yolov8" else 5
    usual, other = (1, 2) if head.type == "yolov8" else (2, 1)
    for axis in usual, other:
        if tensor.opt[axis] == fields + head.class_count():
            return Decoded(tensor, channels_first=axis == 1)
    plausible = tensor.opt[usual] <= 16 * tensor.opt[other]
    width = tensor.opt[usual if plausible else other]
    raise _wrong_classes(head, tensor, width - fields, f"holds {fields} + classes values a box")


def _arrangement(output: TensorSpec, image: TensorSpec, stride: int) -> Arrangement | None:
    """How the output is laid out, if its grid is the image's divided by `stride` at every shape."""

    def fits(shape: Shape, sizes: Shape, arrangement: str) -> bool:
        pixels = in_layout(sizes, image.layout, "nchw")[2:]
        row = arrangement.index("h")
        return len(shape) == len(arrangement) and pixels == tuple(
            cells * stride for cells in shape[row : row + 2]
        )

    arrangements: tuple[Arrangement, ...] = ("bchw", "bhwc", "bahwc")
    for arrangement in arrangements:
        if all(fits(getattr(output, at), getattr(image, at), arrangement) for at in POINTS):
            return arrangement
    return None


def _match_level(
    head: Head, level: Level, image: TensorSpec, outputs: tuple[TensorSpec, ...]
) -> Grid:
    found = [(o, form) for o in outputs if (form := _arrangement(o, image, level.stride))]
    if not found or len(found) > (2 if head.type == "yolov8" else 1):
        height, width = image.image_size
        raise InputError(
            f"head.levels has stride {level.stride}, a grid of {height / level.stride:g}x"
            f"{width / level.stride:g} on input {image}, and {len(found) or 'no'} outputs have "
            f"that grid. Outputs: {listing(outputs)}. Correct the stride or outputs, or remove "
            "head.levels if the model decodes by itself."
        )
    tensors, arrangement = [tensor for tensor, _ in found], found[0][1]

    def channels(tensor: TensorSpec) -> int:
        per_anchor = tensor.opt[arrangement.index("c")]
        return per_anchor * tensor.opt[1] if "a" in arrangement else per_anchor

    if head.type == "yolov8":
        tensors.sort(key=lambda tensor: channels(tensor) != 4 * DISTANCE_BINS)
        fitting: float = sum(map(channels, tensors)) - 4 * DISTANCE_BINS
        reason = f"must hold the classes of a level with {4 * DISTANCE_BINS} box channels"
    else:
        anchors = level.anchor_count()
        fitting = channels(tensors[0]) / anchors - 5
        if "a" in arrangement and tensors[0].opt[1] != anchors:
            fitting = 0
        reason = f"must have anchors x (5 + classes) channels, with {anchors} anchors"
    if fitting != head.class_count():
        raise _wrong_classes(head, tensors[-1], fitting, reason)
    return Grid(level, tuple(tensors), arrangement)
