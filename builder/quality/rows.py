"""The judge of a model that ends in its own NMS, as an SSD from UFF does."""

import numpy as np
from numpy.typing import NDArray

from builder.graph.session import Tensors
from builder.quality.detections import iou
from builder.quality.judge import NOT_FINITE, Judge, Tally, add
from builder.tensors import Interface

_FAINTEST = 0.05
_HIGHEST_THRESHOLD = 0.5


def gives_rows(model: Interface) -> bool:
    """NMS_TRT's rows of (image, class, score, corners), and their count."""
    forms = [(spec.dtype, spec.opt[1:2], spec.opt[3:]) for spec in model.outputs]
    return forms == [("float32", (1,), (7,)), ("int32", (1,), (1,))]


class RowJudge(Judge):
    """Each row against the most alike on the other side, since rounding reorders them."""

    task = "detection"

    def compare(self, reference: Tensors, outputs: Tensors) -> Tally:
        name = next(name for name, values in reference.items() if values.shape[3] == 7)
        tally: Tally = {}
        for expected, found in zip(reference[name][:, 0], outputs[name][:, 0], strict=True):
            if not np.isfinite(found).all():
                return {NOT_FINITE: 1}
            expected, found = expected[expected[:, 1] >= 0], found[found[:, 1] >= 0]
            # A row that only just passed on one side may rightly be missing on the other.
            floor = min([_HIGHEST_THRESHOLD, *expected[:, 2], *found[:, 2]])
            error = max(_unmatched(expected, found, floor), _unmatched(found, expected, floor))
            energy = float(np.square(expected[:, 2]).sum()) + _FAINTEST
            tally = add(tally, {"error": error, "energy": energy})
        return tally

    def damage(self, tally: Tally) -> float:
        return float(tally.get("error", 0) / tally.get("energy", 1))


def _unmatched(rows: NDArray, others: NDArray, floor: float) -> float:
    scores = rows[:, 2:3]
    costs = (scores * (1 - iou(rows[:, None, 3:], others[:, 3:]))) ** 2
    costs = np.where(rows[:, 1:2] == others[:, 1], costs + (scores - others[:, 2]) ** 2, np.inf)
    return float(np.hstack([costs, (scores - floor) ** 2]).min(axis=1).sum())
