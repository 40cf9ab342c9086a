"""Boxes on a picture."""

import colorsys

import cv2
from numpy.typing import NDArray

from builder.runtime.results import Detections

_GOLDEN_RATIO = 0.618  # steps of it keep neighbouring classes far apart in hue


def draw_detections(pixels: NDArray, found: Detections) -> NDArray:
    """On a copy of BGR pixels."""
    canvas, scale = pixels.copy(), max(max(pixels.shape[:2]) / 1100, 0.38)
    font, thickness = cv2.FONT_HERSHEY_SIMPLEX, max(round(2 * scale), 1)
    rows = zip(
        found.boxes.astype(int).tolist(), found.scores, found.classes, found.names, strict=True
    )
    for (left, top, right, bottom), score, kind, name in reversed(list(rows)):
        colour = [255 * part for part in colorsys.hsv_to_rgb(kind * _GOLDEN_RATIO % 1, 0.6, 1)]
        label = f"{name} {score:.2f}"
        (width, height), descent = cv2.getTextSize(label, font, scale, 1)
        base = max(top, height + descent)
        cv2.rectangle(canvas, (left, top), (right, bottom), colour, thickness + 1)
        cv2.rectangle(canvas, (left, base - height - descent), (left + width, base), colour, -1)
        cv2.putText(canvas, label, (left, base - descent), font, scale, (0, 0, 0), 1, cv2.LINE_AA)
    return canvas
