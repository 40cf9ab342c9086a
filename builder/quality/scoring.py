"""Accuracy against labels: COCO AP for detectors, top-1 for classifiers."""

import contextlib
import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from builder.data.images import Placement
from builder.data.labels import Truth
from builder.errors import InputError
from builder.graph.attach import decoder
from builder.graph.session import Session, Tensors
from builder.recipe.schema import Head, Nms
from builder.tensors import Interface

# COCO's own protocol, so that AP is comparable whatever thresholds the recipe deploys with.
EVALUATION_NMS = Nms(0.001, 0.6, 100, 3840, multi_label=True)


class Scorer:
    def __init__(self, model: Interface, head: Head | None, truths: Sequence[Truth]) -> None:
        self._truths = truths
        self._detect = Session(decoder(model, head, EVALUATION_NMS)) if head else None
        if any((truth.class_index is None) != bool(head) for truth in truths):
            kind = "boxes: COCO JSON or YOLO text" if head else "classes, or a head for its boxes"
            raise InputError(f"validation.labels does not suit this model, which needs {kind}.")

    def predict(self, outputs: Tensors) -> list[NDArray]:
        """For each sample: rows of corners, score and class; or the best class."""
        if self._detect is None:
            logits = next(iter(outputs.values()))
            return list(logits.reshape(len(logits), -1).argmax(1))
        pictures = zip(*self._detect(outputs).values(), strict=True)
        return [np.column_stack(columns)[: count[0]] for count, *columns in pictures]

    def score(
        self, predictions: Sequence[NDArray], placements: Sequence[Placement]
    ) -> dict[str, float]:
        if self._detect is None:
            pairs = zip(predictions, self._truths, strict=False)
            return {"top-1": float(np.mean([best == truth.class_index for best, truth in pairs]))}
        if len(placements) < len(self._truths):
            raise InputError("validation.labels holds boxes, so validation.data must be images.")
        return average_precision(predictions, placements, self._truths)


def average_precision(
    predictions: Sequence[NDArray], placements: Sequence[Placement], truths: Sequence[Truth]
) -> dict[str, float]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    expected: list[dict] = []
    found: list[dict] = []

    def annotate(into: list[dict], image: int, kind: int, box: NDArray, **more: object) -> None:
        placed = {"bbox": box.tolist(), "area": float(box[2] * box[3])}
        into.append({"id": len(into) + 1, "image_id": image, "category_id": kind} | placed | more)

    for image, (truth, rows, placement) in enumerate(
        zip(truths, predictions, placements, strict=False)
    ):
        scale = np.tile(placement.picture, 2) if truth.relative else 1
        for box in truth.boxes:
            sides = np.array(box.left_top_size) * scale
            annotate(expected, image, box.class_index, sides, iscrowd=int(box.crowd))
        for corners, (score, kind) in zip(
            placement.to_picture(rows[:, :4]), rows[:, 4:], strict=True
        ):
            sides = np.concatenate([corners[:2], corners[2:] - corners[:2]])
            annotate(found, image, int(kind), sides, score=float(score), iscrowd=0)
    index = {
        "images": [{"id": image} for image in range(len(truths))],
        "categories": [{"id": kind} for kind in sorted({a["category_id"] for a in expected})],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        sets = COCO(), COCO()
        for coco, annotations in zip(sets, (expected, found), strict=True):
            coco.dataset = index | {"annotations": annotations}
            coco.createIndex()
        evaluation = COCOeval(*sets, "bbox")
        evaluation.params.areaRng = evaluation.params.areaRng[:1]
        evaluation.params.maxDets = [100]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"]
    cells = {"AP": precision, "AP50": precision[:1]}
    return {k: float(v[v >= 0].mean()) if (v >= 0).any() else 0.0 for k, v in cells.items()}
