"""The judge of a classifier."""

import numpy as np
from numpy.typing import NDArray

from builder.graph.session import Tensors
from builder.quality.judge import NOT_FINITE, Judge, Tally


class ClassJudge(Judge):
    """Counting changed answers on a few pictures is too coarse a guide; divergence is smooth."""

    task = "classification"
    _TOP1_PER_NAT = 0.25
    # An embedding or a regression has a classifier's shape, but no probabilities to disturb.
    _TOP1_PER_SQUARED_ERROR = 0.1

    def compare(self, reference: Tensors, outputs: Tensors) -> Tally:
        ((name, expected),) = reference.items()
        expected = expected.reshape(len(expected), -1).astype(np.float64)
        found = outputs[name].reshape(expected.shape).astype(np.float64)
        if not np.isfinite(found).all():
            return {NOT_FINITE: int(np.isfinite(expected).all()), "samples": len(found)}
        p, q = (_log_probabilities(rows, _is_normalized(expected)) for rows in (expected, found))
        return {
            "samples": len(found),
            "divergence": np.minimum((np.exp(p) * (p - q)).sum(1), 1 / self._TOP1_PER_NAT).sum(),
            "agreeing": np.count_nonzero(expected.argmax(1) == found.argmax(1)),
            "error": np.square(found - expected).sum(),
            "energy": np.square(expected).sum(),
        }

    def damage(self, tally: Tally) -> float:
        divergence = tally.get("divergence", 0) / tally.get("samples", 1)
        error = tally.get("error", 0) / max(tally.get("energy", 0), 1e-30)
        return float(max(divergence * self._TOP1_PER_NAT, error * self._TOP1_PER_SQUARED_ERROR))

    def from_damage(self, damage: float) -> float:
        return damage

    def details(self, tally: Tally) -> dict[str, float]:
        return {"top-1 agreement": float(tally.get("agreeing", 0) / tally.get("samples", 1))}


def centred_log_probabilities(outputs: Tensors) -> NDArray:
    (values,) = outputs.values()
    rows = values.reshape(len(values), -1).astype(np.float64)
    logarithms = _log_probabilities(rows, _is_normalized(rows))
    return logarithms - logarithms.mean(1, keepdims=True)


def _is_normalized(rows: NDArray) -> bool:
    return bool((rows >= 0).all() and np.allclose(rows.sum(1), 1, atol=0.01))


def _log_probabilities(rows: NDArray, normalized: bool) -> NDArray:
    logits = np.log(np.maximum(rows, 1e-7)) if normalized else rows
    logits = logits - logits.max(1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(1, keepdims=True))
