"""What a recipe asks of the inputs, split so that each step sees only the part that concerns it."""

from dataclasses import dataclass, replace

from builder.errors import InputError
from builder.recipe.schema import Dimension, Image, Input, Layout, Recipe
from builder.tensors import TensorSpec


@dataclass(frozen=True)
class InputRequest:
    name: str | None = None
    shape: tuple[Dimension | None, ...] | None = None  # None stands for the batch
    layout: Layout | None = None


@dataclass(frozen=True)
class BoundInput:
    spec: TensorSpec
    entry: int | None  # its place in the recipe's inputs


def requested_batch(recipe: Recipe) -> Dimension:
    shapes = [entry.shape for entry in recipe.inputs if entry.shape]
    return recipe.batch or (max(shapes, key=lambda shape: len(shape) > 1)[0] if shapes else 1)


def input_requests(recipe: Recipe) -> tuple[InputRequest, ...]:
    batch = requested_batch(recipe)
    requests = []
    for entry in recipe.inputs:
        shape: tuple[Dimension | None, ...] | None = entry.shape
        if shape and (recipe.batch or shape[0] == batch):
            shape = (None, *shape[1:])
        requests.append(InputRequest(entry.name, shape, entry.layout))
    return tuple(requests)


def model_inputs(bound: tuple[BoundInput, ...], recipe: Recipe) -> tuple[TensorSpec, ...]:
    """The inputs as the model itself takes them, each with the way a picture becomes one."""
    specs = []
    for spec, entry in _with_entries(bound, recipe):
        image = entry.image
        if image is None and recipe.head and len(bound) == 1 and spec.layout and spec.channels == 3:
            # All YOLO families take RGB divided by 255. No other model is safe to guess for.
            image = Image(resize="stretch" if recipe.head.type == "yolov4" else "letterbox")
        if image:
            channels = 1 if image.color == "gray" else 3
            if spec.layout is None or spec.channels != channels:
                raise InputError(
                    f"Input {spec} cannot hold an image of color '{image.color}', which needs 4 "
                    f"dimensions and {channels} channels. Change image.color, or remove image."
                )
            if spec.dtype != "float32":
                image = replace(image, divide=1.0, mean=0.0, std=1.0)
            image = replace(image, in_engine=False)
        specs.append(replace(spec, image=image))
    return tuple(specs)


def engine_inputs(bound: tuple[BoundInput, ...], recipe: Recipe) -> tuple[TensorSpec, ...]:
    """The buffers that an application feeds."""
    specs = []
    entries = [entry for _, entry in _with_entries(bound, recipe)]
    for spec, entry in zip(model_inputs(bound, recipe), entries, strict=True):
        if spec.batched:
            spec = spec.with_batch(requested_batch(recipe))
        if spec.image and entry.image and entry.image.in_engine:
            image = replace(spec.image, in_engine=True)
            spec = replace(spec.with_layout("nhwc"), dtype="uint8", image=image)
        elif spec.layout and entry.layout:
            spec = spec.with_layout(entry.layout)
        specs.append(spec)
    return tuple(specs)


def _with_entries(bound: tuple[BoundInput, ...], recipe: Recipe) -> list[tuple[TensorSpec, Input]]:
    return [(b.spec, Input() if b.entry is None else recipe.inputs[b.entry]) for b in bound]
