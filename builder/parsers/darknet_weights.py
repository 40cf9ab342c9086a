"""The numbers of a Darknet .weights file, which only its cfg gives a meaning."""

import math
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from builder.errors import InputError

MOST_WEIGHTS = 2**32
_VERSION = struct.Struct("<3i")
_FLOAT = np.dtype("<f4")


class WeightReader:
    """Hands out views of the file in order. Past its end, or with none, it only counts."""

    def __init__(self, path: Path | None = None) -> None:
        self._path, self._taken = path, 0
        self._size = path.stat().st_size if path else 0
        self._header = _header_size(path) if path else 0
        count = max(self._size - self._header, 0) // _FLOAT.itemsize
        self._values: NDArray = np.zeros(0, _FLOAT)
        if path and count:
            self._values = np.asarray(np.memmap(path, _FLOAT, "r", self._header, (count,)))

    def take(self, *shape: int) -> NDArray:
        start = self._taken
        self._taken += math.prod(shape)
        if self._taken > MOST_WEIGHTS:
            raise InputError("The cfg describes more than 2^32 weights, the limit. Check it.")
        if self._taken > len(self._values):
            return np.broadcast_to(np.float32(0), shape)
        return self._values[start : self._taken].reshape(shape)

    def require_all_taken(self, config: Path) -> None:
        expected = self._header + self._taken * _FLOAT.itemsize
        if self._size != expected:
            cause = "is cut short, or belongs" if self._size < expected else "belongs"
            raise InputError(
                f"{self._path} has {self._size:,} bytes, but {config} describes {expected:,}: it "
                f"{cause} to another cfg. Set model.config to the cfg that it was trained with, "
                "or copy the weights again."
            )


def _header_size(path: Path) -> int:
    with path.open("rb") as file:
        start = file.read(_VERSION.size)
    major, minor, _ = _VERSION.unpack(start.ljust(_VERSION.size, b"\xff"))
    if not (0 <= major < 1000 and 0 <= minor < 1000):
        raise InputError(
            f"{path} does not start as Darknet weights do. If it is a Git LFS pointer or a web "
            "page, download the weights themselves."
        )
    counter_bytes = 8 if (major, minor) >= (0, 2) else 4  # of the images seen in training
    return _VERSION.size + counter_bytes
