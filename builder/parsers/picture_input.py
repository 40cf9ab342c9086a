"""The picture size of a model whose graph is made here, which a recipe may choose."""

from builder.errors import InputError
from builder.recipe.schema import Dimension
from builder.recipe.shapes import InputRequest
from builder.tensors import bounds


def requested_sides(inputs: tuple[InputRequest, ...], channels: int) -> list[Dimension]:
    """Height and width, in either layout; or nothing."""
    shape = inputs[0].shape if inputs else None
    if shape is None or len(shape) != 4:  # binding the inputs explains a wrong rank
        return []
    sides = shape[1:3] if shape[1] != channels and shape[3] == channels else shape[2:]
    return [side for side in sides if side]


def picture_shape(
    inputs: tuple[InputRequest, ...], channels: int, usual: tuple[int, int], stride: int
) -> tuple[int | str, ...]:
    """A detector's input: of its `usual` size, or left open if the recipe gives one."""
    requested = requested_sides(inputs, channels)
    for side in requested or usual:
        for size in bounds(side):
            if size % stride:
                raise InputError(
                    f"The input has a side of {size}, but this model takes multiples of its "
                    f"stride, {stride}. Use {size + -size % stride} in inputs.0.shape."
                )
    return "batch", channels, *(("height", "width") if requested else usual)
