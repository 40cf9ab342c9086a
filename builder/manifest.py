"""The record of an output directory. docs/outputs.md explains its fields."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from builder.backend.toolchain import Toolchain
from builder.errors import InputError
from builder.locations import read_text
from builder.plan_files import refuse_plan
from builder.quality.measurement import Measurement
from builder.recipe.schema import EngineOptions, Head, Layers, Nms
from builder.records import from_plain
from builder.tensors import Interface

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
ENGINE = "model.engine"
GRAPH = "model.onnx"
CONFIG = "config.yaml"
LOG = "build.log"
REPORT = "report.html"
HOST_DECODER = "detect.onnx"
RUNTIME_CACHE = "runtime.cache"


@dataclass(frozen=True)
class Git:
    commit: str
    modified: bool


@dataclass(frozen=True)
class LayerRecord:
    name: str
    operator: str
    precision: str
    macs: int
    damage: float | None = None  # its share of all layers', where recovery measured it


@dataclass(frozen=True)
class Checks:
    graph: Measurement | None = None  # the lowered graph, simulated on the CPU
    engine: Measurement | None = None
    engine_not_run: str | None = None  # why

    @property
    def drop(self) -> float | None:
        """The graph's: every machine measures that alike. None if only finiteness was checked."""
        return self.graph.drop if self.graph and self.graph.limit is not None else None


@dataclass(frozen=True)
class Latency:
    milliseconds: float  # the engine alone, at the opt shapes
    gpu: str
    cuda_graph: bool


@dataclass(frozen=True)
class Manifest:
    version: int
    recipe: str
    key: str
    precision: str
    standin: bool
    toolchain: Toolchain
    loaded_by: str
    versions: dict[str, str]
    sources: dict[str, str]  # what each of the recipe's files and data sets hashed to
    git: Git | None
    options: EngineOptions
    plugins: tuple[str, ...]  # operators that a plugin must provide wherever the engine loads
    plugin_libraries: dict[str, str]  # file name to SHA-256
    tensors: Interface
    head: Head | None
    nms: Nms | None
    layers: tuple[LayerRecord, ...]
    engine_layers: dict[str, int]  # TensorRT's own, by the precision that they really got
    kept_in_float: Layers
    calibration_samples: int | None
    checks: Checks
    latency: Latency | None
    candidates: dict[str, float] = field(default_factory=dict)  # what precision=auto timed, in ms
    files: dict[str, str] = field(default_factory=dict)  # SHA-256 of those that never change

    def share_of_macs(self, precision: str) -> float:
        own = sum(layer.macs for layer in self.layers if layer.precision == precision)
        return own / max(sum(layer.macs for layer in self.layers), 1)


def read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST
    if not path.is_file():
        refuse_plan(directory, "Give a directory that a build printed: the manifest is needed too.")
        raise InputError(f"{directory} has no {MANIFEST}. Give a directory that a build printed.")
    try:
        document = json.loads(read_text(path, "the manifest"))
        version = document["version"]
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is damaged. Build the recipe again.") from error
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}; this release reads {FORMAT_VERSION}. "
            "Upgrade builder."
        )
    return from_plain(Manifest, document, str(path))


def builds_in(folder: Path) -> dict[Path, Manifest]:
    """The output directories of one recipe."""
    found = {}
    for directory in sorted(folder.glob("[!.]*")):
        if not directory.is_symlink() and (directory / ENGINE).is_file():
            with suppress(InputError):
                found[directory] = read_manifest(directory)
    return found
