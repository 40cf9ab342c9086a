"""The ONNX graph under construction, and the tensors in it as TensorFlow saw them.

UFF counts axes in TensorFlow's order, mostly channels last, and ONNX convolves channels first. So a
value remembers how its tensor is permuted, operations translate their axes, and a Transpose is
written only where the order of the elements shows: at a Reshape, say, or an output.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from builder.graph.edit import Ops
from builder.graph.trace import Trace
from builder.parsers.uff.nodes import LARGEST_SIZE, Node, Order
from builder.tensors import Shape

MOST_DIMENSIONS = 8  # TensorRT's limit
_LARGEST_FOLDED = 2**20
_MOST_FOLDED = 2**26  # elements in all, beyond a few for each that the file holds
IMAGE: Order = (0, 3, 1, 2)  # of a channels-last tensor that is stored channels first


@dataclass(frozen=True, eq=False)
class Value:
    tensor: gs.Tensor
    order: Order  # the TensorFlow axis that each axis of the tensor holds

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def is_permuted(self) -> bool:
        return self.order != tuple(range(self.rank))

    def without(self, tensor: gs.Tensor, stored_axes: Iterable[int]) -> "Value":
        """The result of removing some axes of this value's tensor."""
        removed = set(stored_axes)
        kept = [axis for stored, axis in enumerate(self.order) if stored not in removed]
        return Value(tensor, tuple(sorted(kept).index(axis) for axis in kept))


class Network(Ops):
    """Knows each tensor's shape for one sample input, and folds constants as they appear."""

    def __init__(
        self, graph: gs.Graph, shapes: dict[str, Shape], fixed_sizes: bool, channels_last: bool
    ) -> None:
        super().__init__(graph, "uff")
        self.fixed_sizes = fixed_sizes  # whether nothing varies but the batch
        self.channels_last = channels_last
        self._trace = Trace(graph, shapes, _LARGEST_FOLDED)
        self._traced = 0
        self._foldable = _MOST_FOLDED
        self._arranged: dict[tuple[str, Order], gs.Tensor] = {}

    def enter(self, node: Node) -> None:
        """What is added from now on is named after this node, and blamed on it."""
        self._source, self._prefix = node, node.id

    def several(self, count: int, op: str, *inputs: Any, **attrs: Any) -> list[gs.Variable]:
        results = super().several(count, op, *inputs, **attrs)
        node = self.graph.nodes[-1]
        constant = all(isinstance(t, gs.Constant) or not t.name for t in node.inputs)
        sizes = [math.prod(self.stored_shape(tensor)) for tensor in results]
        values = [self._trace[tensor].value for tensor in results]
        if not constant or any(value is None for value in values):
            return results
        self._foldable -= sum(sizes)
        if self._foldable < 0:
            raise self._source.error("computes constants far larger than the file's weights")
        self.graph.nodes.pop()
        self._traced -= 1
        node.inputs.clear()
        return [gs.Constant(t.name, value) for t, value in zip(results, values, strict=True)]

    def weights(self, values: NDArray) -> Value:
        self._foldable += 8 * values.size
        return self.plain(self.constant(values, f"{self._prefix}/values"))

    def stored_shape(self, tensor: gs.Tensor) -> Shape:
        for node in self.graph.nodes[self._traced :]:
            self._trace.visit(node)
        self._traced = len(self.graph.nodes)
        shape = (
            tuple(tensor.shape) if isinstance(tensor, gs.Constant) else self._trace[tensor].shape
        )
        if shape is None:
            raise self._source.error("has a size that depends on the input's values")
        if len(shape) > MOST_DIMENSIONS or min(shape, default=1) < 1 or _too_large(shape):
            raise self._source.error(
                f"gives a tensor of shape {list(shape)[:12]}. A tensor holds 1 to 2^31 elements, "
                f"in at most {MOST_DIMENSIONS} dimensions: check the shapes under inputs"
            )
        return shape

    def shape(self, value: Value) -> Shape:
        stored = self.stored_shape(value.tensor)
        return tuple(stored[value.order.index(axis)] for axis in range(value.rank))

    def is_integer(self, value: Value) -> bool:
        return self._trace[value.tensor].dtype != np.float32

    def integers(self, value: Value, what: str, computed: bool = False) -> NDArray:
        """A constant's elements; with `computed`, also what the input's shape makes of them."""
        tensor = self.arranged(value)
        known = self._trace[tensor].value if computed or isinstance(tensor, gs.Constant) else None
        if known is None or known.dtype.kind != "i":
            raise self._source.error(f"needs constant integers as its {what}")
        return known

    def plain(self, tensor: gs.Tensor) -> Value:
        return Value(tensor, tuple(range(len(self.stored_shape(tensor)))))

    def stored_axis(self, value: Value, axis: int) -> int:
        return value.order.index(self.axis(axis, value.rank))

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            raise self._source.error(f"names axis {axis} of a tensor with {rank} dimensions")
        return axis % rank

    def arranged(self, value: Value, order: Order | None = None) -> gs.Tensor:
        """The tensor with its axes in `order`, or else in TensorFlow's own."""
        order = tuple(range(value.rank)) if order is None else order
        if len(order) != value.rank:
            shape = list(self.shape(value))
            raise self._source.error(f"needs {len(order)} dimensions, but is given {shape}")
        if order == value.order:
            return value.tensor
        key = value.tensor.name, tuple(value.order.index(axis) for axis in order)
        if isinstance(value.tensor, gs.Constant):  # a view: weights are copied once, to disk
            return self.constant(value.tensor.values.transpose(key[1]), f"{key[0]}/transposed")
        if key not in self._arranged:
            self._arranged[key] = self("Transpose", value.tensor, perm=list(key[1]))
        return self._arranged[key]

    def aligned(self, values: Sequence[Value]) -> tuple[list[gs.Tensor], Order]:
        """The tensors in one order, ready to broadcast. A convolution's result does not move."""
        leader = max(
            values, key=lambda v: (v.rank, isinstance(v.tensor, gs.Variable), v.is_permuted)
        )
        tensors = []
        for value in values:
            missing = leader.rank - value.rank
            if missing and leader.is_permuted and value.rank:
                order = (*range(missing), *(axis + missing for axis in value.order))
                value = Value(self("Unsqueeze", value.tensor, list(range(missing))), order)
            tensors.append(
                self.arranged(value, leader.order if value.rank == leader.rank else None)
            )
        return tensors, leader.order


def _too_large(shape: Shape) -> bool:
    return math.prod(shape) > LARGEST_SIZE
