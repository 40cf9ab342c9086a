"""Rules that a recipe must meet beyond its types, all checked before any file is opened."""

import itertools
import math
import re
from itertools import chain

from builder.errors import InputError
from builder.locations import is_url, without_credentials
from builder.recipe.priors import validate_priors
from builder.recipe.schema import Dimension, EngineOptions, Head, Image, Level, Nms, Recipe
from builder.records import to_plain
from builder.sizes import parse_size

MOST_CANDIDATES = 3840  # TensorRT's limit for TopK
MOST_CLASSES = 100_000
LARGEST_DIMENSION = 2**31 - 1


def validate(recipe: Recipe) -> None:
    _validate_model(recipe)
    if recipe.batch is not None:
        _validate_dimension("batch", recipe.batch)
    for index, entry in enumerate(recipe.inputs):
        for axis, dimension in enumerate(entry.shape or ()):
            _validate_dimension(f"inputs.{index}.shape.{axis}", dimension)
        if entry.image:
            _validate_image(f"inputs.{index}.image", entry.image)
    unique = len(set(recipe.outputs)) == len(recipe.outputs)
    _require(unique, "outputs", recipe.outputs, "a list without repeats")
    if recipe.head:
        _validate_head(recipe.head)
    _validate_nms(recipe.nms)
    _validate_data(recipe)
    _validate_engine(recipe.engine)


def _require(holds: bool, key: str, value: object, rule: str) -> None:
    if not holds:
        raise InputError(f"{key} is {to_plain(value)}, but must be {rule}.")


def _validate_model(recipe: Recipe) -> None:
    model = recipe.model
    if recipe.standin:
        if model.architecture is None:
            raise InputError(
                "standin=true needs model.architecture, which says what to generate. "
                "Available: yolov4, yolov5n6 and yolov5m, as in recipe=yolov4_crowdhuman."
            )
    elif bool(model.path) == bool(model.name):
        raise InputError(
            "Set either model.path, the model's file, or model.name, such as timm/resnet18.a1_in1k."
        )
    if model.path and is_url(model.path):
        raise InputError("model.path is a URL. Put that in model.url, and a file name here.")
    if model.url is not None:
        _require(is_url(model.url), "model.url", model.url, "an http or https address")
        without_credentials(model.url)
    for key, digest in ("model", model.sha256), ("calibrator", recipe.calibrator.sha256):
        well_formed = digest is None or bool(re.fullmatch(r"[0-9a-fA-F]{64}", digest))
        _require(well_formed, f"{key}.sha256", digest, "64 hexadecimal digits")


def _validate_dimension(key: str, dimension: Dimension) -> None:
    sizes = (dimension,) * 3 if isinstance(dimension, int) else dimension
    ordered = len(sizes) == 3 and 1 <= sizes[0] <= sizes[1] <= sizes[2] <= LARGEST_DIMENSION
    _require(ordered, key, dimension, "a size of 1 or more, or [min, opt, max] in rising order")


def _validate_image(key: str, image: Image) -> None:
    channels = 1 if image.color == "gray" else 3
    for name, values in ("mean", image.mean), ("std", image.std), ("divide", image.divide):
        numbers = values if isinstance(values, tuple) else (values,)
        fits = len(numbers) in (1, channels) and all(map(math.isfinite, numbers))
        _require(
            fits, f"{key}.{name}", values, f"one number, or one for each of {channels} colours"
        )
        _require(name == "mean" or min(numbers) > 0, f"{key}.{name}", values, "above 0")
    _require(0 <= image.pad <= 255, f"{key}.pad", image.pad, "a grey from 0 to 255")
    fraction = image.crop_fraction
    _require(0.1 <= fraction <= 1, f"{key}.crop_fraction", fraction, "from 0.1 to 1")


def _validate_head(head: Head) -> None:
    if isinstance(head.classes, int | tuple):
        in_range = 1 <= head.class_count() <= MOST_CLASSES
        _require(in_range, "head.classes", head.classes, f"from 1 to {MOST_CLASSES} classes")
    if head.type is None:  # checked again once the model's file has completed it
        return
    if head.priors:
        _require(head.type == "ssd", "head.priors", "set", "left out unless head.type is ssd")
        validate_priors(head.priors)
    _require(
        head.type != "ssd" or not head.levels, "head.levels", "set", "left out: ssd has priors"
    )
    if head.format == "fastmot" and (head.type == "yolov8" or not head.levels):
        raise InputError(
            "head.format=fastmot holds one record per anchor, so it needs a yolov4 or yolov5 head "
            "with head.levels. Use detections, boxes or raw for this model."
        )
    strides = [level.stride for level in head.levels]
    _require(len(set(strides)) == len(strides), "head.levels' strides", strides, "all different")
    for index, level in enumerate(head.levels):
        _validate_level(f"head.levels.{index}", level, head)
    if head.type != "yolov8":
        _validate_anchor_order(head.levels)


def _validate_level(key: str, level: Level, head: Head) -> None:
    _require(level.stride >= 1, f"{key}.stride", level.stride, "1 or more")
    if head.type == "yolov8":
        _require(not level.anchors, f"{key}.anchors", level.anchors, "left out: yolov8 has none")
        return
    sizes = level.anchor_sizes()
    paired = all(len(item) == 2 for item in level.anchors if isinstance(item, tuple))
    usable = bool(sizes) and len(sizes) % 2 == 0 and all(0 < size < math.inf for size in sizes)
    _require(paired and usable, f"{key}.anchors", level.anchors, "[width, height] pairs, in pixels")
    scale = level.scale_xy
    _require(scale is None or 1 <= scale <= 4, f"{key}.scale_xy", scale, "from 1 to 4")


def _validate_anchor_order(levels: tuple[Level, ...]) -> None:
    """Anchors copied in the wrong order fit every tensor and ruin every box."""

    def areas(level: Level) -> list[float]:
        sizes = level.anchor_sizes()
        return [width * height for width, height in zip(sizes[::2], sizes[1::2], strict=True)]

    ordered = sorted(levels, key=lambda level: level.stride)
    for fine, coarse in itertools.pairwise(ordered):
        if min(areas(fine)) > min(areas(coarse)) and max(areas(fine)) > max(areas(coarse)):
            raise InputError(
                f"head.levels gives stride {fine.stride} larger anchors than stride "
                f"{coarse.stride}, so their order looks reversed. Small anchors belong to small "
                "strides: swap them."
            )


def _validate_nms(nms: Nms) -> None:
    for name in "score_threshold", "iou_threshold":
        _require(0 <= getattr(nms, name) <= 1, f"nms.{name}", getattr(nms, name), "from 0 to 1")
    for name in "max_candidates", "max_detections":
        count = getattr(nms, name)
        _require(1 <= count <= MOST_CANDIDATES, f"nms.{name}", count, f"1 to {MOST_CANDIDATES}")


def _validate_data(recipe: Recipe) -> None:
    calibrator, validation = recipe.calibrator, recipe.validation
    for key, count in ("calibrator", calibrator.samples), ("validation", validation.samples):
        _require(count is None or count >= 1, f"{key}.samples", count, "1 or more")
    percentile = calibrator.percentile
    _require(50 <= percentile <= 100, "calibrator.percentile", percentile, "from 50 to 100")
    drop = validation.max_drop
    _require(drop is None or 0 <= drop <= 1, "validation.max_drop", drop, "from 0 to 1")
    if validation.labels and not validation.data:
        raise InputError("validation.labels needs validation.data, the samples that they label.")


def _validate_engine(engine: EngineOptions) -> None:
    in_range = 2**20 <= parse_size(engine.workspace, "engine.workspace") <= 2**50
    _require(in_range, "engine.workspace", engine.workspace, "1MiB or more, with its unit: 4GiB")
    for name, most in ("optimization_level", 5), ("aux_streams", 64), ("dla_core", 15):
        value = getattr(engine, name)
        _require(0 <= (value or 0) <= most, f"engine.{name}", value, f"from 0 to {most}")
    named = all(re.fullmatch(r"sm\d{2,3}", name) for name in engine.architectures)
    _require(named, "engine.architectures", engine.architectures, "names such as sm86")
    with_dla = engine.dla_core is not None or not engine.gpu_fallback
    _require(with_dla, "engine.gpu_fallback", True, "set together with engine.dla_core")
    for index, profile in enumerate(engine.profiles):
        for dimension in chain([profile.batch or 1], *profile.shapes.values()):
            _validate_dimension(f"A size in engine.profiles.{index}", dimension)
    for index, tensor in enumerate(engine.io):
        ranged = tensor.range is not None and 0 < tensor.range < 65504
        fits = ranged if tensor.dtype == "int8" else tensor.range is None
        _require(fits, f"engine.io.{index}.range", tensor.range, "above 0 for int8, and else unset")
