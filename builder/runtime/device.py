"""Memory, streams and CUDA graphs, in the device's primary context, which PyTorch uses too."""

import ctypes
import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import c_size_t, c_uint64, c_void_p

import numpy as np
from numpy.typing import DTypeLike, NDArray

from builder.backend.cuda import CudaError, call, get

_NON_BLOCKING = 1
_WITHOUT_TIMING = 2
_RELAXED_CAPTURE = 2  # the garbage collector may free a buffer in the middle of one


class Device:
    def __init__(self, index: int = 0) -> None:
        self.index = index
        self._context = get(c_void_p, "cuDevicePrimaryCtxRetain", index)

    @contextmanager
    def current(self) -> Iterator[None]:
        call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            get(c_void_p, "cuCtxPopCurrent_v2")

    def release_with(self, owner: object, function: str, handle: object) -> None:
        def release() -> None:
            with suppress(CudaError), self.current():
                call(function, handle)

        weakref.finalize(owner, release).atexit = False


class Memory:
    """On the GPU."""

    def __init__(self, device: Device, size: int) -> None:
        pointer = get(c_uint64, "cuMemAlloc_v2", c_size_t(max(size, 1)))
        self.address, self.size = int(pointer.value), size
        device.release_with(self, "cuMemFree_v2", pointer)


class Pinned:
    """On the host, where the GPU can reach it without waiting for the CPU."""

    def __init__(self, device: Device, size: int) -> None:
        pointer = get(c_void_p, "cuMemHostAlloc", c_size_t(max(size, 1)), 0)
        self.address, self.size = int(pointer.value), size
        self._bytes = (ctypes.c_ubyte * max(size, 1)).from_address(self.address)
        device.release_with(self._bytes, "cuMemFreeHost", pointer)

    def array(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
        return np.frombuffer(memoryview(self._bytes), dtype, math.prod(shape)).reshape(shape)


class Event:
    def __init__(self, device: Device) -> None:
        self.handle = get(c_void_p, "cuEventCreate", _WITHOUT_TIMING)
        device.release_with(self, "cuEventDestroy_v2", self.handle)

    def synchronize(self) -> None:
        call("cuEventSynchronize", self.handle)


class Stream:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.handle = get(c_void_p, "cuStreamCreate", _NON_BLOCKING)
        device.release_with(self, "cuStreamDestroy_v2", self.handle)

    def copy(self, target: int, source: int, size: int) -> None:
        """Between any two addresses, of the host or the GPU."""
        call("cuMemcpyAsync", c_uint64(target), c_uint64(source), c_size_t(size), self.handle)

    def synchronize(self) -> None:
        call("cuStreamSynchronize", self.handle)

    def record(self, event: Event) -> None:
        call("cuEventRecord", event.handle, self.handle)

    def wait(self, event: Event) -> None:
        call("cuStreamWaitEvent", self.handle, event.handle, 0)

    def capture(self, enqueue: Callable[[], bool]) -> "Graph | None":
        """The work as a CUDA graph, or None if it needs the host midway."""
        call("cuStreamBeginCapture_v2", self.handle, _RELAXED_CAPTURE)
        recorded = c_void_p()
        try:
            enqueued = enqueue()
        finally:
            with suppress(CudaError):
                call("cuStreamEndCapture", self.handle, ctypes.byref(recorded))
        if not recorded:
            return None
        try:
            nodes = c_size_t()
            call("cuGraphGetNodes", recorded, None, ctypes.byref(nodes))
            # A failed capture can leave an empty graph, which "runs" and computes nothing.
            return Graph(self._device, recorded) if enqueued and nodes.value else None
        finally:
            call("cuGraphDestroy", recorded)


class Graph:
    def __init__(self, device: Device, recorded: c_void_p) -> None:
        self._handle = get(c_void_p, "cuGraphInstantiateWithFlags", recorded, c_uint64(0))
        device.release_with(self, "cuGraphExecDestroy", self._handle)

    def launch(self, stream: Stream) -> None:
        call("cuGraphLaunch", self._handle, stream.handle)
