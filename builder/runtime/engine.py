"""Running an engine on named tensors, through a CUDA graph."""

import math
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from builder.backend.loading import LoadedPlan
from builder.errors import BuildError, InputError, listing
from builder.manifest import ENGINE, RUNTIME_CACHE, read_manifest
from builder.runtime.device import Device, Graph, Memory, Pinned, Stream
from builder.tensors import Interface, Shape, TensorSpec


@dataclass
class Binding:
    spec: TensorSpec
    dtype: np.dtype
    device: Memory
    host: Pinned
    shape: Shape = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def array(self) -> NDArray:
        return self.host.array(self.shape, self.dtype)


class Engine:
    """`Engine.load(directory).run({"images": batch})` returns the outputs by name."""

    @classmethod
    def load(cls, directory: Path | str, device: int = 0) -> "Engine":
        directory = Path(directory)
        manifest, kernels = read_manifest(directory), directory / RUNTIME_CACHE
        return cls(directory / ENGINE, manifest.toolchain.module, manifest.tensors, kernels, device)

    def __init__(
        self,
        plan: Path,
        module: str,
        tensors: Interface,
        kernels: Path | None = None,
        device: int = 0,
    ) -> None:
        self.device = Device(device)
        self._lock = threading.RLock()
        self._graph: Graph | None = None
        self._warm = False
        self._shapes: dict[str, Shape] | None = None
        with self.device.current():
            saved = kernels.read_bytes() if kernels and kernels.exists() else None
            self.plan = LoadedPlan(module, plan, saved)
            self.stream = Stream(self.device)
            self.inputs = {spec.name: self._bind(spec) for spec in tensors.inputs}
            self.outputs = {spec.name: self._bind(spec) for spec in tensors.outputs}

    @property
    def uses_cuda_graph(self) -> bool:
        return self._graph is not None

    def run(self, feeds: Mapping[str, NDArray]) -> dict[str, NDArray]:
        if feeds.keys() != self.inputs.keys():
            raise InputError(f"Given {listing(feeds)}; the engine takes {listing(self.inputs)}.")
        with self._lock, self.device.current():
            self._set_shapes({name: tuple(values.shape) for name, values in feeds.items()})
            for name, binding in self.inputs.items():
                if not np.can_cast(feeds[name].dtype, binding.dtype, "same_kind") or (
                    binding.dtype.kind == "f" and feeds[name].dtype == np.uint8
                ):
                    raise InputError(f"Given {feeds[name].dtype} for input {binding.spec}.")
                np.copyto(binding.array(), feeds[name])
                self.stream.copy(binding.device.address, binding.host.address, binding.size)
            self._launch()
            for binding in self.outputs.values():
                self.stream.copy(binding.host.address, binding.device.address, binding.size)
            self.stream.synchronize()
            return {
                name: binding.array().astype(binding.spec.dtype)
                for name, binding in self.outputs.items()
            }

    def time(self, launches: int, repeats: int) -> list[float]:
        """Milliseconds per launch on the last inputs, without transfers, for each repeat."""
        times = []
        with self._lock, self.device.current():
            for _ in range(repeats):
                started = time.perf_counter()
                for _ in range(launches):
                    self._launch()
                self.stream.synchronize()
                times.append((time.perf_counter() - started) * 1000 / launches)
        return times

    def kernels(self) -> bytes | None:
        """TensorRT-RTX's runtime cache, with which the next load generates no kernels."""
        with self._lock, self.device.current():
            return self.plan.kernels()

    def _bind(self, spec: TensorSpec) -> Binding:
        if min(spec.max, default=1) < 0:
            raise InputError(f"The size of {spec} depends on the data, which this runtime lacks.")
        # The plan's own type: before TensorRT 10, int64 becomes int32.
        dtype = np.dtype(self.plan.dtype(spec.name))
        size = max(map(math.prod, (spec.min, spec.opt, spec.max))) * dtype.itemsize
        binding = Binding(spec, dtype, Memory(self.device, size), Pinned(self.device, size))
        self.plan.context.set_tensor_address(spec.name, binding.device.address)
        return binding

    def _set_shapes(self, shapes: dict[str, Shape]) -> None:
        if shapes == self._shapes:
            return
        context, self._graph, self._shapes = self.plan.context, None, None
        for name, shape in shapes.items():
            spec = self.inputs[name].spec
            sizes = zip(spec.min, shape, spec.max, strict=False)
            if len(shape) != len(spec.min) or not all(a <= n <= b for a, n, b in sizes):
                raise InputError(f"Given shape {list(shape)} for input {spec}.")
            context.set_input_shape(name, shape)
            self.inputs[name].shape = shape
        for name, binding in self.outputs.items():
            binding.shape = tuple(context.get_tensor_shape(name))
            if min(binding.shape, default=1) < 0 or binding.size > binding.device.size:
                raise InputError(f"The model cannot take {shapes}:{self.plan.logger.causes()}")
        self._shapes, self._warm = shapes, False

    def _enqueue(self) -> bool:
        return bool(self.plan.context.execute_async_v3(self.stream.handle.value))

    def _launch(self) -> None:
        if self._graph:
            self._graph.launch(self.stream)
            return
        if not self._enqueue():
            raise BuildError(f"The engine failed to run:{self.plan.logger.causes()}")
        if not self._warm:  # TensorRT sets itself up on the first run, which cannot be captured
            self._warm = True
            self.stream.synchronize()
            self._graph = self.stream.capture(self._enqueue)
