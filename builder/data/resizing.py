"""OpenCV's resizing, by the quickest route that gives the same pixels."""

import cv2
import numpy as np
from numpy.typing import NDArray

_INTERPOLATIONS = {"linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC, "area": cv2.INTER_AREA}
_LONGEST_SIDE = 2**15 - 1  # that OpenCV 4 warps
_LONGEST_STEP = 41  # pixels that OpenCV can take as the channels of one


def resize(
    pixels: NDArray, size: tuple[int, int], interpolation: str, into: NDArray | None = None
) -> NDArray:
    """`size` is (width, height)."""
    if steps := _odd_steps(pixels, size, interpolation):
        across, down = steps
        centres = np.array([[across, 0, across // 2], [0, down, down // 2]], np.float64)
        return cv2.warpAffine(pixels, centres, size, into, cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP)
    return cv2.resize(pixels, size, into, 0, 0, _INTERPOLATIONS[interpolation])


def resize_into(
    target: NDArray, pixels: NDArray, interpolation: str, swap: bool, alone: bool
) -> None:
    """With `swap`, red and blue change places."""
    height, width, _ = target.shape
    if not alone and (steps := _odd_steps(pixels, (width, height), interpolation)):
        # This uses one core, but is one call, and among threads each call queues for the GIL.
        across, down = steps
        groups = pixels[down // 2 :: down].reshape(height, width, -1)
        centre = across // 2 * 3
        first, last = (2, 0) if swap else (0, 2)
        cv2.mixChannels([groups], [target], [centre, first, centre + 1, 1, centre + 2, last])
    elif swap:  # from a buffer, since OpenCV converts in place at a third of the speed
        cv2.cvtColor(resize(pixels, (width, height), interpolation), cv2.COLOR_BGR2RGB, target)
    else:
        resize(pixels, (width, height), interpolation, target)


def _odd_steps(
    pixels: NDArray, size: tuple[int, int], interpolation: str
) -> tuple[int, int] | None:
    """Shrunk by odd whole numbers, as from 1920 to 640, every sample is a pixel's own centre."""
    (height, width), (columns, rows) = pixels.shape[:2], size
    if interpolation != "linear" or width % (2 * columns) != columns or height % (2 * rows) != rows:
        return None
    steps = width // columns, height // rows
    return steps if 1 < max(steps) <= _LONGEST_STEP and max(height, width) < _LONGEST_SIDE else None
