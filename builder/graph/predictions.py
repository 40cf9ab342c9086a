"""A detector's scores, and its boxes, which are decoded only for the rows that are wanted."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx_graphsurgeon as gs

from builder.graph.edit import Ops


@dataclass(frozen=True)
class Predictions:
    scores: gs.Tensor  # [batch, rows, classes]
    box_values: tuple[gs.Tensor, ...]  # [batch, rows, ...]
    tables: tuple[gs.Tensor, ...] = ()  # [rows, ...]
    to_corners: Callable[..., gs.Tensor] = lambda ops, corners: corners

    def boxes(self, ops: Ops, indices: gs.Tensor | None = None) -> gs.Tensor:
        """Corners in input pixels: of every row, or of each picture's own `indices`."""
        if indices is None:
            return self.to_corners(ops, *self.box_values, *self.tables)
        values = [pick_rows(ops, tensor, indices) for tensor in self.box_values]
        return self.to_corners(ops, *values, *(ops("Gather", t, indices) for t in self.tables))


def pick_rows(ops: Ops, tensor: gs.Tensor, indices: gs.Tensor) -> gs.Tensor:
    return ops("GatherND", tensor, ops("Unsqueeze", indices, [2]), batch_dims=1)
