"""Freeing the batch size of a graph whose export baked one in.

The graph is traced at its own batch and at a multiple of it. An axis that grows with the multiple
carries the batch, and a constant that does not grow along with it is repaired.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_graphsurgeon as gs

from builder.graph.edit import Ops, describe, tidy
from builder.graph.trace import ShapeError, Trace, trace
from builder.tensors import Shape

_MULTIPLE = 7
_TO_THE_END = 2**31 - 1
_BROADCASTING = {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Where", "Concat"}


@dataclass(frozen=True)
class BatchFreedom:
    exported: int = 1  # the batch that the file is known to take
    repaired: tuple[str, ...] = ()
    obstacle: str | None = None  # why it takes no other


def free_batch(graph: gs.Graph, shapes: dict[str, Shape], batched: list[str]) -> BatchFreedom:
    """`shapes` are the export's own, with 0 for a batch that it declares as variable."""

    def at(batch: int) -> dict[str, Shape]:
        return shapes | {name: (batch, *shapes[name][1:]) for name in batched}

    if not batched:
        return BatchFreedom()
    exported = shapes[batched[0]][0]
    if not exported:
        if _takes(graph, at(1)) and _takes(graph, at(_MULTIPLE)):
            return BatchFreedom()
        targets = [node.inputs[1] for node in graph.nodes if node.op == "Reshape"]
        baked = {int(n) for t in targets if isinstance(t, gs.Constant) for n in t.values[:1]}
        exported = next((n for n in sorted(baked | {1}) if n > 0 and _takes(graph, at(n))), 1)
    repair = _Repair(graph, at(exported), at(exported * _MULTIPLE), batched[0])
    try:
        for node in list(graph.nodes):
            repair.visit(node)
        obstacle = None
    except ShapeError as error:
        obstacle = str(error)
    tidy(graph)
    return BatchFreedom(exported, tuple(repair.repaired), obstacle)


def _takes(graph: gs.Graph, shapes: dict[str, Shape]) -> bool:
    try:
        trace(graph, shapes)
    except ShapeError:
        return False
    return True


class _Repair:
    """Every edit leaves the graph's results at the exported batch exactly as they were."""

    def __init__(
        self, graph: gs.Graph, own: dict[str, Shape], grown: dict[str, Shape], source: str
    ) -> None:
        self.ops = Ops(graph, "batch")
        self.own, self.grown = Trace(graph, own), Trace(graph, grown)
        self.source = next(tensor for tensor in graph.inputs if tensor.name == source)
        self.exported = own[source][0]
        self.repaired: list[str] = []

    def visit(self, node: gs.Node) -> None:
        self.own.visit(node)
        known_nodes, inputs = len(self.ops.graph.nodes), list(node.inputs)
        if node.op == "Reshape":
            self._reshape(node)
        elif node.op in ("Resize", "Expand"):
            self._explicit_size(node)
        elif node.op == "Slice":
            self._slice(node)
        elif node.op in _BROADCASTING:
            self._constant_rows(node)
        if any(old is not new for old, new in zip(inputs, node.inputs, strict=True)):
            self.repaired.append(node.name)
        for added in self.ops.graph.nodes[known_nodes:]:
            self.own.visit(added)
            self.grown.visit(added)
        try:
            self.grown.visit(node)
        except ShapeError as error:
            raise ShapeError(f"{describe(node)} fits only that batch") from error
        self._refuse_lost_batch(node)

    @cached_property
    def _batch(self) -> gs.Tensor:
        return self.ops.size(self.source, 0)

    def _axis(self, tensor: gs.Tensor) -> int | None:
        own, grown = self.own[tensor].shape, self.grown[tensor].shape
        if own is None or grown is None or len(own) != len(grown):
            return None
        return next((axis for axis, size in enumerate(own) if size != grown[axis]), None)

    def _baked(self, tensor: gs.Tensor) -> list[int] | None:
        own, grown = self.own[tensor].value, self.grown[tensor].value
        return own.tolist() if own is not None and np.array_equal(own, grown) else None  # type: ignore[arg-type]

    def _refuse_lost_batch(self, node: gs.Node) -> None:
        if node.op in ("Shape", "Size") or all(self._axis(t) is None for t in node.inputs):
            return
        if all(self.own[t].shape is not None and self._axis(t) is None for t in node.outputs):
            raise ShapeError(f"{describe(node)} drops or merges the samples of a batch")

    def _follow_batch(self, node: gs.Node, index: int, position: int, size: int) -> None:
        """Make one entry of a list of sizes, `size` at present, grow with the batch."""
        sizes, factor = node.inputs[index], size // self.exported
        entry = self._batch if factor == 1 else self.ops("Mul", self._batch, [factor])

        def part(start: int, end: int) -> object:
            if isinstance(sizes, gs.Constant):
                return sizes.values[start:end]
            return self.ops("Slice", sizes, [start], [end])

        length = (self.own[sizes].shape or (0,))[0]
        before = [part(0, position)] if position else []
        after = [part(position + 1, length)] if position + 1 < length else []
        node.inputs[index] = self.ops.concat([*before, entry, *after], 0)

    def _reshape(self, node: gs.Node) -> None:
        axis, target = self._axis(node.inputs[0]), self._baked(node.inputs[1])
        before, after = self.own[node.inputs[0]].shape, self.own[node.outputs[0]].shape
        if axis is None or target is None or not before or not after:
            return
        position = _batch_position(before, axis, after, target, self.exported)
        if target[position] <= 0 or after[position] % self.exported:
            return
        copies_zeros = not node.attrs.get("allowzero") and isinstance(node.inputs[1], gs.Constant)
        if position == axis and after[position] == before[axis] and copies_zeros:
            node.inputs[1] = self.ops.constant([*target[:axis], 0, *target[axis + 1 :]])
        else:
            self._follow_batch(node, 1, position, after[position])

    def _explicit_size(self, node: gs.Node) -> None:
        index = 3 if node.op == "Resize" else 1
        axis, shape = self._axis(node.inputs[0]), self.own[node.inputs[0]].shape
        sizes = self._baked(node.inputs[index]) if index < len(node.inputs) else None
        if axis is None or not shape or not sizes or "axes" in node.attrs:
            return
        position = axis + len(sizes) - len(shape)
        if position >= 0 and sizes[position] == shape[axis]:
            self._follow_batch(node, index, position, shape[axis])

    def _slice(self, node: gs.Node) -> None:
        axis, shape = self._axis(node.inputs[0]), self.own[node.inputs[0]].shape
        ends, result = self._baked(node.inputs[2]), self.own[node.outputs[0]].shape
        if axis is None or not shape or not ends or not result or result[axis] != shape[axis]:
            return
        has_axes = len(node.inputs) > 3 and node.inputs[3].name
        axes = self._baked(node.inputs[3]) if has_axes else range(len(ends))
        for position, sliced in enumerate(axes or ()):
            if sliced % len(shape) == axis and shape[axis] <= ends[position] < _TO_THE_END:
                ends[position] = _TO_THE_END
                node.inputs[2] = self.ops.constant(np.array(ends, self.own[node.inputs[2]].dtype))

    def _constant_rows(self, node: gs.Node) -> None:
        """A class token or a grid, repeated once for each sample of the exported batch."""
        carrier = next((t for t in node.inputs if self._axis(t) is not None), None)
        if carrier is None:
            return
        axis, shape = self._axis(carrier) or 0, self.own[carrier].shape or ()
        joins = node.op == "Concat"
        if joins and node.attrs["axis"] % len(shape) == axis:
            return
        for index, tensor in enumerate(node.inputs):
            rows = self.own[tensor].shape or ()
            position = axis + len(rows) - len(shape)
            if self._axis(tensor) is not None or position < 0 or rows[position] != shape[axis]:
                continue
            if shape[axis] > 1:
                values = self.own[tensor].value
                if values is None or not (values == values.take([0], position)).all():
                    continue
                tensor = self.ops.constant(values.take([0], position))
            if joins:
                ones = [[1]] * (len(shape) - axis - 1)
                repeats = self.ops.concat([self.ops.size(carrier, axis), *ones], 0)
                tensor = self.ops("Expand", tensor, repeats)
            node.inputs[index] = tensor


def _batch_position(before: Shape, axis: int, after: Shape, target: list[int], batch: int) -> int:
    """The axis of a Reshape's result that holds the batch. A guess, which a real run confirms."""
    start, end = math.prod(before[:axis]), math.prod(before[: axis + 1])
    offsets = [math.prod(after[:position]) for position in range(len(after))]
    for position, offset in enumerate(offsets):
        if target[position] == -1 and offset == start == 1:
            return position
        if start <= offset <= end and after[position] == batch:
            return position
    trailing = before[axis + 1 :]
    if axis and len(after) > len(trailing) and after[len(after) - len(trailing) :] == trailing:
        return len(after) - len(trailing) - 1
    return max(position for position, offset in enumerate(offsets) if offset <= start)
