"""The judge of a detector or classifier on generated pictures.

They hold nothing that the model knows, so its best answers are noise and say nothing. The pattern
of all its scores, on a log scale, still collapses when something is grossly wrong.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from builder.graph.session import Tensors
from builder.quality.judge import NOT_FINITE, Judge, Tally


class GrossJudge(Judge):
    task = "scores"

    def __init__(self, log_scores: Callable[[Tensors], NDArray]) -> None:
        self._log_scores = log_scores

    def reference(self, outputs: Tensors) -> tuple[NDArray, bool]:
        return self._log_scores(outputs), _finite(outputs)

    def compare(self, reference: tuple[NDArray, bool], outputs: Tensors) -> Tally:
        expected, defined = reference
        if not (defined and _finite(outputs)):
            return {NOT_FINITE: int(defined)}
        error = np.square(self._log_scores(outputs) - expected).mean(dtype=np.float64)
        return {"error": error, "spread": max(expected.var(dtype=np.float64), 0.01)}

    def damage(self, tally: Tally) -> float:
        return float(tally.get("error", 0) / tally.get("spread", 1))


def _finite(outputs: Tensors) -> bool:
    return all(np.isfinite(values).all() for values in outputs.values())
