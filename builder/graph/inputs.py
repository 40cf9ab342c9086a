"""Matching a recipe's `inputs` to the model's, and settling every size but the batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from builder.errors import InputError, choices
from builder.recipe.schema import Dimension, Layout
from builder.recipe.shapes import BoundInput, InputRequest
from builder.tensors import Shape, TensorSpec, in_layout, points

_COLOUR_COUNTS = (1, 3, 4)


class RegisteredInput(gs.Variable):
    """An input that its parser has made to the recipe's measure, so nothing is left to guess."""

    def __init__(
        self, name: str, dtype: np.dtype, sizes: tuple[Dimension | None, ...], layout: Layout | None
    ) -> None:
        """The first size is the batch that the model was made for, or None for any."""
        shape = [n if _is_fixed(n) else f"{name}_{axis}" for axis, n in enumerate(sizes)]
        super().__init__(name, dtype, shape)
        self.sizes, self.layout = sizes, layout


def bind_inputs(graph: gs.Graph, requests: Sequence[InputRequest]) -> list[BoundInput]:
    """Each input as one sample of it looks to the model."""
    entries = entries_by_name([t.name for t in graph.inputs], requests, _inventory(graph))
    leading = next((t.shape[0] for t in graph.inputs if t.shape and len(t.shape) > 1), None)
    bound = []
    for tensor in graph.inputs:
        entry = entries.get(tensor.name)
        request = InputRequest() if entry is None else requests[entry]
        layout, sizes = _requested_sizes(graph, tensor, request)
        if isinstance(tensor, RegisteredInput):
            batched = True
        elif request.shape is not None:
            batched = bool(sizes) and sizes[0] is None
        else:
            first = tensor.shape[0] if sizes else 0
            batched = bool(sizes) and (not _is_fixed(first) or first == leading)
        if batched:
            sizes[0] = 1
        if None in sizes:
            raise InputError(
                f"Input '{tensor.name}' has sizes that the model leaves open. Give its shape "
                f"under inputs, with [min, opt, max] where it varies. {_inventory(graph)}"
            )
        low, best, high = points(sizes)
        spec = TensorSpec(
            tensor.name, np.dtype(tensor.dtype).name, low, best, high, batched, layout
        )
        bound.append(BoundInput(spec, entry))
    return bound


def exported_shapes(graph: gs.Graph, specs: Sequence[TensorSpec]) -> dict[str, Shape]:
    """The shapes that the file was made for: the recipe's fill its gaps, and 0 an open batch."""
    shapes = {}
    for tensor, spec in zip(graph.inputs, specs, strict=True):
        fallback = spec.with_batch(0).opt if spec.batched else spec.opt
        pairs = zip(tensor.shape or fallback, fallback, strict=True)
        shapes[spec.name] = tuple(own if _is_fixed(own) else other for own, other in pairs)
    return shapes


def _is_fixed(size: object) -> bool:
    return isinstance(size, int) and size > 0


def _inventory(graph: gs.Graph) -> str:
    inputs = (f"{t.name} {'?' if t.shape is None else list(t.shape)}" for t in graph.inputs)
    return f"The model's inputs: {', '.join(inputs)}."


def entries_by_name(
    names: Sequence[str], requests: Sequence[InputRequest], inventory: str
) -> dict[str, int]:
    """Each input's place in the recipe's inputs, if it has one. `inventory` ends an error."""
    entries: dict[str, int] = {}
    for index, request in enumerate(requests):
        if request.name is None and len(names) > 1:
            raise InputError(f"inputs.{index} needs a name. {inventory}")
        name = request.name or names[0]
        if name not in names:
            raise InputError(f"The model has no input '{name}'. {choices(name, names)}")
        if name in entries:
            raise InputError(f"inputs describes '{name}' twice. {inventory}")
        entries[name] = index
    return entries


def evident_layout(sizes: Sequence[Any] | None) -> Layout | None:
    if not sizes or len(sizes) != 4:
        return None
    first, last = sizes[1] in _COLOUR_COUNTS, sizes[3] in _COLOUR_COUNTS
    return None if first == last else "nchw" if first else "nhwc"


def _requested_sizes(
    graph: gs.Graph, tensor: gs.Variable, request: InputRequest
) -> tuple[Layout | None, list[Any]]:
    """The model's own layout, and the sizes in its order, with None for those still open."""
    if isinstance(tensor, RegisteredInput):
        return tensor.layout, list(tensor.sizes)
    if request.shape is None and tensor.shape is None:
        raise InputError(f"The model does not say the shape of '{tensor.name}'. Give it in inputs.")
    sizes = request.shape
    if sizes is None:
        sizes = tuple(size if _is_fixed(size) else None for size in tensor.shape)
    if tensor.shape is not None and len(tensor.shape) != len(sizes):
        raise InputError(
            f"The shape of '{tensor.name}' has {len(sizes)} dimensions, but the model's has "
            f"{len(tensor.shape)}, batch included. {_inventory(graph)}"
        )
    if len(sizes) != 4:
        if request.layout == "nhwc":
            raise InputError(f"layout needs an input of 4 dimensions. {_inventory(graph)}")
        return None, list(sizes)
    feeds_convolution = any(node.op == "Conv" for node in tensor.outputs)
    layout = "nchw" if feeds_convolution else evident_layout(tensor.shape)
    layout = layout or request.layout or evident_layout(sizes) or "nchw"
    if request.shape is not None and request.layout:
        sizes = in_layout(sizes, evident_layout(sizes) or request.layout, layout)
    return layout, list(sizes)
