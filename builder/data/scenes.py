"""Generated pictures of coloured shapes, with their boxes."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

CLASSES = ("disc", "square", "triangle")


@dataclass(frozen=True)
class Scene:
    pixels: NDArray[np.uint8]  # height x width x BGR
    boxes: list[tuple[int, int, int, int]]  # left, top, right, bottom
    classes: list[int]


def generate_scene(seed: int, height: int, width: int) -> Scene:
    random = np.random.default_rng(seed)
    backdrop = random.integers(20, 130, (5, 5, 3), dtype=np.uint8)
    pixels = cv2.resize(backdrop, (width, height), interpolation=cv2.INTER_LINEAR)
    boxes: list[tuple[int, int, int, int]] = []
    classes: list[int] = []
    for _ in range(random.integers(2, 8)):
        side = max(1, int(min(height, width) * random.uniform(0.1, 0.4)))
        left, top = (int(random.integers(0, extent - side + 1)) for extent in (width, height))
        box = (left, top, left + side, top + side)
        if any(_hides(box, earlier) for earlier in boxes):
            continue
        kind = int(random.integers(len(CLASSES)))
        colour = random.permutation([random.integers(170, 256), *random.integers(0, 256, 2)])
        cv2.fillPoly(pixels, [_outline(CLASSES[kind], box)], colour.tolist())
        boxes.append(box)
        classes.append(kind)
    grain = random.integers(-6, 7, pixels.shape, dtype=np.int16)
    return Scene(np.clip(pixels + grain, 0, 255).astype(np.uint8), boxes, classes)


def _hides(box: tuple[int, ...], earlier: tuple[int, ...]) -> bool:
    across = min(box[2], earlier[2]) - max(box[0], earlier[0])
    down = min(box[3], earlier[3]) - max(box[1], earlier[1])
    return max(across, 0) * max(down, 0) > 0.15 * (earlier[2] - earlier[0]) ** 2


def _outline(kind: str, box: tuple[int, int, int, int]) -> NDArray[np.int32]:
    if kind == "disc":
        angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
        unit = (np.stack([np.cos(angles), np.sin(angles)], axis=1) + 1) / 2
    elif kind == "square":
        unit = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    else:
        unit = np.array([[0.5, 0], [1, 1], [0, 1]])
    return np.rint(unit * (box[2] - box[0] - 1) + box[:2]).astype(np.int32)
