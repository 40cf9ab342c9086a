"""Calibration files: ours, which knows what it was made from, and TensorRT's, which does not."""

import json
import math
import re
import struct
from dataclasses import dataclass, field
from pathlib import Path

from builder.errors import InputError
from builder.locations import read_text
from builder.recipe.schema import Image, Layers, Method, Precision
from builder.records import from_plain

FORMAT_VERSION = 1
JSON_FILE = "calibration.json"
TENSORRT_FILE = "calibration.cache"
_LEVELS = 127


@dataclass(frozen=True)
class Basis:
    """What must be unchanged for ranges to hold."""

    weights: str  # SHA-256 of the model's files
    outputs: tuple[str, ...]
    sizes: dict[str, tuple[int, ...]]  # of one sample of each input
    preprocessing: dict[str, Image]
    precision: Precision
    method: Method
    percentile: float | None


@dataclass(frozen=True)
class Origin:
    basis: Basis
    samples: int
    samples_sha256: str
    recovery: str | None  # a hash of the settings that layers were chosen under, if they were


@dataclass(frozen=True)
class Calibration:
    version: int = FORMAT_VERSION
    made_from: Origin | None = None  # None for one of TensorRT's
    kept: Layers = Layers()  # in float, to hold accuracy
    ranges: dict[str, float] = field(default_factory=dict)


def read_calibration(path: Path) -> Calibration:
    text = read_text(path, "the calibration file").strip()
    try:
        calibration = _from_tensorrt(text) if text.startswith("TRT-") else _from_json(text)
        for name, largest in calibration.ranges.items():
            if not 0 <= largest < math.inf:
                raise InputError(f"The range of '{name}' is {largest}.")
    except InputError as error:
        raise InputError(
            f"Cannot use the calibration file {path}. {error} Restore it, or delete it and "
            "calibrate again with calibrator.data."
        ) from error
    return calibration


def _from_json(text: str) -> Calibration:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"It is neither JSON ({error}) nor a cache starting 'TRT-'.") from error
    version = document.get("version") if isinstance(document, dict) else None
    if version != FORMAT_VERSION:
        raise InputError(f"Its format version is {version!r}; this release reads {FORMAT_VERSION}.")
    return from_plain(Calibration, document)


def _from_tensorrt(text: str) -> Calibration:
    ranges = {}
    for number, line in enumerate(text.splitlines()[1:], 2):
        entry = re.fullmatch(r"(.+): *([0-9a-fA-F]{1,8})", line.strip())
        if entry:
            (scale,) = struct.unpack(">f", bytes.fromhex(entry[2].zfill(8)))
            ranges[entry[1]] = scale * _LEVELS
        elif line.strip():
            raise InputError(f"Line {number} is '{line:.80}', not a name and 8 hexadecimal digits.")
    return Calibration(ranges=ranges)


def to_tensorrt(calibration: Calibration, tensorrt_version: str) -> str:
    major, minor, patch = (int(part) for part in tensorrt_version.split(".")[:3])
    number = major * (1000 if major < 10 else 10_000) + minor * 100 + patch
    lines = [f"TRT-{number}-EntropyCalibration2"]
    for name, largest in calibration.ranges.items():
        lines.append(f"{name}: {struct.pack('>f', (largest or 1) / _LEVELS).hex()}")
    return "\n".join(lines) + "\n"
