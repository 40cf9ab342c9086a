"""The CUDA driver, through ctypes: every machine with a GPU has it, and it needs no package."""

import ctypes
import functools
import uuid
from dataclasses import dataclass
from typing import Any

from builder.errors import BuildError

_CAPABILITY_ATTRIBUTES = (75, 76)  # major, minor


class CudaError(BuildError):
    pass


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # 86 for 8.6

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability / 10})"


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise CudaError("No NVIDIA driver is installed, so no engine can run here.") from error
    if driver.cuInit(0):
        raise CudaError("No GPU is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    return driver


def call(function: str, *arguments: Any) -> None:
    """Pass handles and addresses as ctypes values: a bare integer is cut to 32 bits."""
    if status := getattr(_driver(), function)(*arguments):
        name = ctypes.c_char_p()
        _driver().cuGetErrorName(status, ctypes.byref(name))
        raise CudaError(f"{function} failed: {(name.value or b'').decode()} ({status}).")


def get(kind: Any, function: str, *arguments: Any) -> Any:
    """Call a function that returns its result through its first argument."""
    result = kind()
    call(function, ctypes.byref(result), *arguments)
    return result


@functools.cache
def visible_gpus() -> tuple[Gpu, ...]:
    try:
        return tuple(map(_describe, range(get(ctypes.c_int, "cuDeviceGetCount").value)))
    except CudaError:
        return ()


def driver_version() -> str:
    version = get(ctypes.c_int, "cuDriverGetVersion").value
    return f"{version // 1000}.{version % 1000 // 10}"


def uuid_of(device: int) -> str:
    """As CUDA_VISIBLE_DEVICES spells it."""
    identifier = bytes(get(ctypes.c_ubyte * 16, "cuDeviceGetUuid_v2", device))
    return f"GPU-{uuid.UUID(bytes=identifier)}"


def _describe(device: int) -> Gpu:
    name = ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, len(name), device)
    major, minor = (
        get(ctypes.c_int, "cuDeviceGetAttribute", attribute, device).value
        for attribute in _CAPABILITY_ATTRIBUTES
    )
    return Gpu(name.value.decode(), 10 * major + minor)
