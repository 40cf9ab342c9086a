"""Which TensorRT builds the engine, and whether this machine can run the result."""

import importlib
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from builder.backend.cuda import Gpu, visible_gpus
from builder.errors import InputError
from builder.recipe.schema import Recipe
from builder.store.cache import Store, version_free
from builder.store.digests import signature

MODULES = {"rtx": "tensorrt_rtx", "tensorrt": "tensorrt"}
_HOPPER = 90


@dataclass(frozen=True)
class Toolchain:
    backend: str
    version: str
    target: str  # what the plan can run on

    @property
    def module(self) -> str:
        return MODULES[self.backend]

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.version.split(".")[:2])

    def __str__(self) -> str:
        return f"{'TensorRT-RTX' if self.backend == 'rtx' else 'TensorRT'} {self.version}"

    def loaded_by(self) -> str:
        other = "standard TensorRT, trtexec" if self.backend == "rtx" else "TensorRT-RTX"
        return f"{self} (module {self.module}) on {self.target}; not {other}"

    def cannot_run(self, gpu: Gpu | None, precision: str) -> str | None:
        """Why this GPU cannot run the engine, if it cannot."""
        if gpu is None:
            return "no GPU is visible"
        if precision == "fp8" and gpu.capability < 89:
            return f"FP8 needs compute capability 8.9, and the GPU is {gpu}"
        if self.backend != "rtx" or gpu.capability in (80, 86, 89) or gpu.capability >= 120:
            return None
        if gpu.capability == _HOPPER and self.release < (1, 7):
            return None
        return f"{self} cannot load an engine on {gpu}"


def first_gpu() -> Gpu | None:
    return next(iter(visible_gpus()), None)


def choose_toolchain(store: Store, recipe: Recipe) -> Toolchain:
    gpu, backend = first_gpu(), recipe.backend
    if backend == "auto":
        backend = "tensorrt" if gpu and find_spec("tensorrt") else "rtx"
    version = installed_version(store, backend)
    if version is None:
        package = MODULES[backend].replace("_", "-")
        raise InputError(f"backend={recipe.backend} needs {package}: pip install {package}")
    if backend == "tensorrt" and gpu is None:
        raise InputError("backend=tensorrt needs a GPU, and none is visible. Use backend=rtx.")
    toolchain = Toolchain(backend, version, "RTX GPUs" if backend == "rtx" else str(gpu))
    obstacle = toolchain.cannot_run(gpu, recipe.precision)
    if gpu and obstacle and recipe.backend != "rtx":
        raise InputError(
            f"{obstacle}. For this GPU, use standard TensorRT (pip install tensorrt) and a "
            "precision that it has. To build for other machines, add backend=rtx."
        )
    return toolchain


def installed_version(store: Store, backend: str) -> str | None:
    spec = find_spec(MODULES[backend])
    if spec is None or spec.origin is None:
        return None
    return store.recall(probe, MODULES[backend], signature(spec.origin))


@version_free
def probe(folder: Path, module: str, installation: tuple[int, ...]) -> str:
    """Importing TensorRT costs more than all the rest of an unchanged build."""
    try:
        return str(importlib.import_module(module).__version__)
    except (ImportError, OSError) as error:
        raise InputError(f"{module} is installed, but does not import: {error}") from error
