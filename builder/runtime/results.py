"""An engine's outputs for a batch, as an answer for each picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from builder.data.images import Placement
from builder.manifest import HOST_DECODER, Manifest
from builder.tensors import is_classifier

Tensors = dict[str, NDArray]
_TOP = 5


@dataclass(frozen=True)
class Detections:
    """Best first. Boxes are left, top, right, bottom, in the picture's own pixels."""

    boxes: NDArray
    scores: NDArray
    classes: NDArray
    names: list[str]

    def __len__(self) -> int:
        return len(self.scores)


@dataclass(frozen=True)
class Classes:
    """The most probable first. `values` is the model's own output, such as an embedding."""

    classes: NDArray
    scores: NDArray
    values: NDArray


Answer = Detections | Classes | Tensors


class Interpreter:
    def __init__(self, directory: Path, manifest: Manifest) -> None:
        head, self._tensors = manifest.head, manifest.tensors
        self._detects, self._decoder = head is not None, None
        self._names = head.classes if head and isinstance(head.classes, tuple) else None
        if head and head.format != "detections":
            import onnxruntime

            self._decoder = onnxruntime.InferenceSession(directory / HOST_DECODER)

    def __call__(self, outputs: Tensors, placements: Sequence[Placement]) -> list[Answer]:
        if self._detects:
            columns = list(outputs.values())
            if self._decoder:
                floats = {name: v.astype(np.float32, copy=False) for name, v in outputs.items()}
                columns = self._decoder.run(None, floats)
            return [
                self._detections(*picture) for picture in zip(placements, *columns, strict=False)
            ]
        if is_classifier(self._tensors):
            (rows,) = outputs.values()
            return [_classes(row.ravel()) for row in rows[: len(placements)]]
        batched = {spec.name for spec in self._tensors.outputs if spec.batched}
        return [
            {name: values[index] if name in batched else values for name, values in outputs.items()}
            for index in range(len(placements))
        ]

    def _detections(self, placement: Placement, count: NDArray, *columns: NDArray) -> Detections:
        boxes, scores, classes = (column[: count[0]] for column in columns)
        names = [self._names[kind] if self._names else str(kind) for kind in classes.tolist()]
        return Detections(placement.to_picture(boxes), scores, classes, names)


def _classes(values: NDArray) -> Classes:
    probabilities = values
    if values.min() < 0 or abs(values.sum() - 1) > 0.01:  # logits
        probabilities = np.exp(values - values.max())
        probabilities /= probabilities.sum()
    best = np.argsort(-probabilities, kind="stable")[:_TOP]
    return Classes(best, probabilities[best], values)
