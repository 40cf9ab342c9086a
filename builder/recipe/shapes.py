"""What a recipe asks of the inputs, split so that each step sees only the part that concerns it."""

from dataclasses import dataclass, replace

from builder.errors import InputError, choices
from builder.recipe.schema import Dimension, Image, Input, Layout, Profile, Recipe
from builder.tensors import TensorSpec, bounds, points


@dataclass(frozen=True)
class InputRequest:
    name: str | None = None
    shape: tuple[Dimension | None, ...] | None = None  # None stands for the batch
    layout: Layout | None = None


@dataclass(frozen=True)
class BoundInput:
    spec: TensorSpec
    entry: int | None  # its place in the recipe's inputs


def requested_batch(recipe: Recipe, bound: tuple[BoundInput, ...] = ()) -> Dimension:
    """Until the inputs are `bound`, a UFF shape of three numbers may or may not start with the
    batch, and the answer spans both readings."""
    batches = [bounds(profile.batch) for profile in recipe.engine.profiles if profile.batch]
    if batches and not recipe.batch:
        return min(batch[0] for batch in batches), batches[0][1], max(batch[2] for batch in batches)
    ranks = {b.entry: len(b.spec.opt) for b in bound}
    shapes, doubtful = [], []
    for index, entry in enumerate(recipe.inputs):
        if entry.shape and not _may_omit_batch(recipe, entry):
            shapes.append(entry.shape)
        elif entry.shape and not (entry.layout or entry.image or ranks.get(index) == 4):
            first = entry.shape[0] if bound else (1, 1, bounds(entry.shape[0])[2])
            doubtful.append((first, *entry.shape[1:]))
    shapes += doubtful
    return recipe.batch or (max(shapes, key=lambda shape: len(shape) > 1)[0] if shapes else 1)


def _may_omit_batch(recipe: Recipe, entry: Input) -> bool:
    """UFF's register_input took an image as three numbers."""
    is_uff = (recipe.model.path or "").lower().endswith(".uff")
    return (recipe.parser == "uff" if recipe.parser else is_uff) and len(entry.shape or ()) == 3


def input_requests(recipe: Recipe) -> tuple[InputRequest, ...]:
    batch = requested_batch(recipe)
    requests = []
    for entry in recipe.inputs:
        shape: tuple[Dimension | None, ...] | None = entry.shape
        has_batch = shape and (recipe.batch or recipe.engine.profiles or shape[0] == batch)
        if shape and has_batch and not _may_omit_batch(recipe, entry):
            shape = (None, *shape[1:])
        requests.append(InputRequest(entry.name, shape, entry.layout))
    return tuple(requests)


def model_inputs(bound: tuple[BoundInput, ...], recipe: Recipe) -> tuple[TensorSpec, ...]:
    """The inputs as the model itself takes them, each with the way a picture becomes one."""
    specs = []
    for spec, entry in _with_entries(bound, recipe):
        image = entry.image
        kind = recipe.head.type if recipe.head else None
        yolo = kind not in (None, "ssd")
        if image is None and yolo and len(bound) == 1 and spec.layout and spec.channels == 3:
            # All YOLO families take RGB divided by 255. No other model is safe to guess for.
            image = Image(resize="stretch" if kind == "yolov4" else "letterbox")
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
            spec = spec.with_batch(requested_batch(recipe, bound))
        if spec.image and entry.image and entry.image.in_engine:
            image = replace(spec.image, in_engine=True)
            spec = replace(spec.with_layout("nhwc"), dtype="uint8", image=image)
        elif spec.layout and entry.layout:
            spec = spec.with_layout(entry.layout)
        specs.append(spec)
    return tuple(specs)


def profiles_of(
    inputs: tuple[TensorSpec, ...], profiles: tuple[Profile, ...]
) -> tuple[tuple[TensorSpec, ...], ...]:
    """Each profile narrows the shapes that the graph was made for."""
    names, found = [spec.name for spec in inputs], []
    for index, profile in enumerate(profiles):
        for name in profile.shapes.keys() - names:
            raise InputError(f"engine.profiles.{index} names '{name}'. {choices(name, names)}")
        specs = []
        for whole in inputs:
            spec = whole
            if whole.name in profile.shapes:
                low, best, high = points(profile.shapes[whole.name])
                spec = replace(whole, min=low, opt=best, max=high)
            if profile.batch and spec.batched:
                spec = spec.with_batch(profile.batch)
            if not (whole.takes(spec.min) and whole.takes(spec.max)):
                raise InputError(
                    f"engine.profiles.{index} has {spec}, outside the recipe's {whole}. "
                    "Widen batch or the input's shape to span every profile."
                )
            specs.append(spec)
        found.append(tuple(specs))
    return tuple(found)


def _with_entries(bound: tuple[BoundInput, ...], recipe: Recipe) -> list[tuple[TensorSpec, Input]]:
    return [(b.spec, Input() if b.entry is None else recipe.inputs[b.entry]) for b in bound]
