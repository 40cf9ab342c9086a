"""A few pictures with the float and the built model's boxes, for the report."""

import base64
from pathlib import Path

import cv2
import numpy as np

from builder.data.feeds import Feed, Group
from builder.data.images import decode_image
from builder.graph.attach import decoder
from builder.graph.session import Session, Tensors
from builder.recipe.schema import Head, Nms
from builder.report.exhibit import Exhibit
from builder.tensors import Interface

PICTURES = 4
_LONGEST_SIDE = 420


class Gallery:
    def __init__(self, model: Interface, head: Head) -> None:
        self._detect = Session(decoder(model, head, Nms(max_detections=30, max_candidates=256)))

    def exhibit(self, group: Group, feed: Feed, outputs: dict[str, Tensors]) -> Exhibit:
        """Of the group's first picture."""
        path, placement = Path(group[0].path or ""), feed.placements[0]
        scale = min(_LONGEST_SIDE / max(placement.picture), 1)
        size = [max(round(side * scale), 1) for side in placement.picture]
        small = cv2.resize(
            decode_image(path.read_bytes(), str(path)), size, interpolation=cv2.INTER_AREA
        )
        boxes = {}
        for who, tensors in outputs.items():
            count, corners, scores, classes = (
                column[0] for column in self._detect(tensors).values()
            )
            fractions = placement.to_picture(corners) / np.tile(placement.picture, 2)
            rows = np.column_stack([fractions, scores, classes])[: count[0]]
            boxes[who] = tuple(map(tuple, np.nan_to_num(rows).round(4).tolist()))
        jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 75])[1]
        return Exhibit(base64.b64encode(jpeg.tobytes()).decode(), boxes)
