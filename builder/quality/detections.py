"""The judge of a detector."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from builder.graph.attach import decoder
from builder.graph.session import Session, Tensors
from builder.quality.judge import NOT_FINITE, Judge, Tally, add
from builder.recipe.schema import Head
from builder.tensors import Interface

_BEST_CANDIDATES = 100
# Each picture counts as holding at least this much squared score, so that noise on an empty one
# does not pass for a large relative error.
_FAINTEST = 0.05


def iou(first: NDArray, second: NDArray) -> NDArray:
    """Of boxes as corners on the last axis, broadcast over the others."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(
        first[..., :2], second[..., :2]
    )
    shared = np.prod(np.maximum(sides, 0), axis=-1)
    areas = sum(np.prod(box[..., 2:] - box[..., :2], axis=-1) for box in (first, second))
    same = (first == second).all(axis=-1)  # boxes of no area too
    return np.where(same, 1.0, shared / np.maximum(areas - shared, 1e-30))


@dataclass(frozen=True)
class Candidates:
    """The best boxes of one picture, with every class's score."""

    rows: NDArray
    boxes: NDArray
    scores: NDArray
    cutoff: float  # no other box scores more


class DetectionJudge(Judge):
    """Before NMS, where a tiny change cannot swap which of two boxes survives."""

    task = "detection"

    def __init__(self, model: Interface, head: Head) -> None:
        self._decode = Session(decoder(model, head))

    def decode(self, outputs: Tensors) -> tuple[NDArray, NDArray]:
        boxes, scores = self._decode(outputs).values()
        return boxes, scores

    def log_scores(self, outputs: Tensors) -> NDArray:
        # Below this, ONNX Runtime's own sigmoid is mostly rounding error.
        return np.log(np.maximum(self.decode(outputs)[1], 0) + 1e-6)

    def reference(self, outputs: Tensors) -> list[Candidates]:
        return [best_candidates(*picture) for picture in zip(*self.decode(outputs), strict=True)]

    def compare(self, reference: list[Candidates], outputs: Tensors) -> Tally:
        return self.compare_decoded(reference, *self.decode(outputs))

    def compare_decoded(
        self, reference: list[Candidates], boxes: NDArray, scores: NDArray
    ) -> Tally:
        tally: Tally = {}
        for expected, found_boxes, found_scores in zip(reference, boxes, scores, strict=True):
            if not np.isfinite(found_scores.sum() + found_boxes.sum(dtype=np.float64)):
                tally = add(tally, {NOT_FINITE: 1})
                continue
            energy = np.square(expected.scores, dtype=np.float64).sum(1)
            moved = energy * (1 - iou(expected.boxes, found_boxes[expected.rows])) ** 2
            rescored = np.square(found_scores[expected.rows] - expected.scores)
            rising = np.flatnonzero(found_scores.ravel() > expected.cutoff)
            rising = rising[~np.isin(rising // found_scores.shape[1], expected.rows)]
            invented = np.square(found_scores.ravel()[rising] - expected.cutoff)
            sums = {"boxes": moved.sum(), "scores": rescored.sum() + invented.sum()}
            tally = add(tally, sums | {"energy": energy.sum() + _FAINTEST})
        return tally

    def evidence(self, tally: Tally) -> float:
        return float(tally.get("boxes", np.inf) + tally.get("scores", 0))

    def damage(self, tally: Tally) -> float:
        return float(sum(error**2 for error in self.details(tally).values()))

    def details(self, tally: Tally) -> dict[str, float]:
        energy = tally.get("energy", 1)
        return {
            f"error in {k}": float(tally.get(k, 0) / energy) ** 0.5 for k in ("boxes", "scores")
        }


def best_candidates(boxes: NDArray, scores: NDArray) -> Candidates:
    best = scores.max(axis=1)
    order = np.argsort(-best, kind="stable")
    rows, rest = order[:_BEST_CANDIDATES], order[_BEST_CANDIDATES:]
    return Candidates(
        rows, boxes[rows], scores[rows], float(best[rest[0]]) if len(rest) else np.inf
    )
