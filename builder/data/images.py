"""Pre-processing: the one way a picture becomes an input, in every step and at run time."""

import functools
import os
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from builder.data.resizing import resize, resize_into
from builder.errors import InputError
from builder.recipe.schema import Image
from builder.tensors import TensorSpec

cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


@dataclass(frozen=True)
class Placement:
    """Where a picture lies in the input once resized. A crop starts outside it."""

    picture: tuple[int, int]  # width, height, as are the others
    resized: tuple[int, int]
    offset: tuple[int, int]

    def to_picture(self, corners: NDArray) -> NDArray:
        """Boxes in the input's pixels, as boxes in the picture's, clipped to it."""
        offset, scale, limits = self._way_back
        return ((corners - offset) * scale).clip(0, limits)

    @functools.cached_property
    def _way_back(self) -> tuple[NDArray, NDArray, NDArray]:
        offset, resized, limits = (
            np.array(pair * 2, np.float32) for pair in (self.offset, self.resized, self.picture)
        )
        return offset, limits / resized, limits


def decode_image(content: bytes, name: str) -> NDArray:
    """Upright, 8-bit BGR pixels, whatever the file's own depth and channels."""
    try:
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error as error:
        if "MAX_IMAGE" in str(error):
            limit = os.getenv("OPENCV_IO_MAX_IMAGE_PIXELS", 2**30)
            raise InputError(f"{name} has over {limit} pixels, the limit. Shrink it.") from error
        pixels = None
    if pixels is None:
        lfs = content.startswith(b"version https://git-lfs")
        cause = "a Git LFS pointer. Run git lfs pull" if lfs else "corrupt. Replace or remove it"
        raise InputError(f"Cannot decode the image {name}: it is {cause}.")
    return pixels


@functools.lru_cache(64)  # the frames of a video all lie alike
def place(image: Image, picture: tuple[int, int], target: tuple[int, int]) -> Placement:
    """Sizes are (width, height)."""
    if image.resize == "stretch":
        return Placement(picture, target, (0, 0))
    ratios = target[0] / picture[0], target[1] / picture[1]
    scale = min(ratios) if image.resize == "letterbox" else max(ratios) / image.crop_fraction
    width, height = (max(round(side * scale), 1) for side in picture)
    offset = int((target[0] - width) / 2), int((target[1] - height) / 2)
    return Placement(picture, (width, height), offset)


def fit(
    pixels: NDArray,
    image: Image,
    size: tuple[int, int],
    bgr: bool = True,
    into: NDArray | None = None,
    padded_for: Placement | None = None,
    alone: bool = True,
) -> tuple[NDArray, Placement]:
    """Pixels at the input's `size` (height, width) and in its colours: still uint8, HWC.

    `padded_for` is the placement of the picture that `into` holds, whose margins may serve again.
    It is not `alone` if other threads are fitting pictures too.
    """
    height, width = size
    placement = place(image, (pixels.shape[1], pixels.shape[0]), (width, height))
    fitted = (
        np.empty((height, width, 1 if image.color == "gray" else 3), np.uint8)
        if into is None
        else into
    )
    (left, top), (across, down), window = placement.offset, placement.resized, fitted
    if image.resize == "letterbox":
        window = fitted[top : top + down, left : left + across]
        if placement != padded_for:
            fitted[:top] = fitted[top + down :] = image.pad
            fitted[:, :left] = fitted[:, left + across :] = image.pad
    swap = bgr != (image.color == "bgr")
    if image.resize != "crop" and image.color != "gray":
        resize_into(window, pixels, image.interpolation, swap, alone)
        return fitted, placement
    resized = resize(pixels, placement.resized, image.interpolation)
    if image.resize == "crop":
        resized = resized[-top : height - top, -left : width - left]
    if image.color == "gray":
        window[..., 0] = cv2.cvtColor(resized, cv2.COLOR_BGR2GRAY if bgr else cv2.COLOR_RGB2GRAY)
    elif swap:
        cv2.cvtColor(resized, cv2.COLOR_BGR2RGB, window)
    else:
        window[:] = resized
    return fitted, placement


def to_input(fitted: NDArray, spec: TensorSpec) -> NDArray:
    """One fitted picture as one sample of the input, without a batch axis."""
    image = spec.image
    assert image is not None
    arranged = fitted.transpose(2, 0, 1) if spec.layout == "nchw" else fitted
    normalized = spec.dtype.startswith("float") or spec.scale
    values = np.ascontiguousarray(arranged, "float32" if normalized else spec.dtype)
    if normalized:
        per_channel = (-1, 1, 1) if spec.layout == "nchw" else (-1,)
        mean, std = (np.array(n, np.float32).reshape(per_channel) for n in (image.mean, image.std))
        values /= np.float32(image.divide)
        if mean.any() or (std != 1).any():
            values -= mean
            values /= std
    return values
