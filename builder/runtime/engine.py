"""Running an engine on named tensors, through a CUDA graph."""

import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from builder.backend.loading import LoadedPlan, Plan
from builder.errors import BuildError, InputError, listing
from builder.manifest import RUNTIME_CACHE
from builder.runtime import formats
from builder.runtime.compatibility import plan_in
from builder.runtime.device import Device, Graph, Memory, Pinned, Stream
from builder.tensors import Shape, TensorSpec


class Binding:
    """One tensor's buffers, on the GPU and the host. They grow as needed, and are reused."""

    def __init__(self, spec: TensorSpec, dtype: str, device: Device) -> None:
        # The plan's own type: before TensorRT 10, int64 becomes int32.
        self.spec, self.dtype, self._device = spec, np.dtype(dtype), device
        self.shape: Shape = ()
        self.size = 0
        self.memory, self.host = Memory(device, 0), Pinned(device, 0)

    def resize(self, shape: Shape) -> None:
        self.shape = shape
        self.size = math.prod(formats.stored_shape(shape, self.spec.format)) * self.dtype.itemsize
        if self.size > self.memory.size:
            self.memory, self.host = (
                Memory(self._device, self.size),
                Pinned(self._device, self.size),
            )

    def array(self) -> NDArray:
        return self.host.array(formats.stored_shape(self.shape, self.spec.format), self.dtype)


class Engine:
    """`Engine.load(directory).run({"images": batch})` returns the outputs by name."""

    @classmethod
    def load(
        cls, directory: Path | str, device: int = 0, plugins: Sequence[Path | str] = ()
    ) -> "Engine":
        plan = plan_in(Path(directory), device, tuple(map(Path, plugins)))
        return cls(plan, Path(directory) / RUNTIME_CACHE, device)

    def __init__(self, plan: Plan, kernels: Path | None = None, device: int = 0) -> None:
        self.device, self.tensors = Device(device), plan.tensors
        self._lock = threading.RLock()
        self._graph: Graph | None = None
        self._shapes: dict[str, Shape] | None = None
        self._warm = False
        with self.exclusive():
            self.plan = LoadedPlan(
                plan, kernels.read_bytes() if kernels and kernels.exists() else None
            )
            self.stream = Stream(self.device)
            self.inputs, self.outputs = (
                {
                    spec.name: Binding(spec, self.plan.dtype(spec.name), self.device)
                    for spec in specs
                }
                for specs in (plan.tensors.inputs, plan.tensors.outputs)
            )

    @property
    def uses_cuda_graph(self) -> bool:
        return self._graph is not None

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold this around `set_shapes`, `launch` and any use of the bindings."""
        with self._lock, self.device.current():
            yield

    def run(self, feeds: Mapping[str, NDArray]) -> dict[str, NDArray]:
        if feeds.keys() != self.inputs.keys():
            raise InputError(f"Given {listing(feeds)}; the engine takes {listing(self.inputs)}.")
        with self.exclusive():
            self.set_shapes({name: tuple(values.shape) for name, values in feeds.items()})
            for name, binding in self.inputs.items():
                self._upload(feeds[name], binding)
            self.launch()
            for binding in self.outputs.values():
                self.stream.copy(binding.host.address, binding.memory.address, binding.size)
            self.stream.synchronize()
            return {n: formats.unpack(b.array(), b.spec, b.shape) for n, b in self.outputs.items()}

    def time(self, launches: int, repeats: int) -> list[float]:
        """Milliseconds per launch on the last inputs, without transfers, for each repeat."""
        times = []
        with self.exclusive():
            for _ in range(repeats):
                started = time.perf_counter()
                for _ in range(launches):
                    self.launch()
                self.stream.synchronize()
                times.append((time.perf_counter() - started) * 1000 / launches)
        return times

    def kernels(self) -> bytes | None:
        """TensorRT-RTX's runtime cache, with which the next load generates no kernels."""
        with self.exclusive():
            return self.plan.kernels()

    def set_shapes(self, shapes: dict[str, Shape]) -> None:
        if shapes == self._shapes:
            return
        profiles = self.tensors.profiles or (self.tensors.inputs,)
        fitting = [
            n for n, specs in enumerate(profiles) if all(s.takes(shapes[s.name]) for s in specs)
        ]
        if not fitting:
            given = listing(f"{name} {list(shape)}" for name, shape in shapes.items())
            raise InputError(
                f"Given {given}; the engine takes {' or '.join(map(listing, profiles))}."
            )
        self.stream.synchronize()
        context, self._graph, self._shapes, self._warm = self.plan.context, None, None, False
        if context.active_optimization_profile != fitting[0]:
            context.set_optimization_profile_async(fitting[0], self.stream.handle.value)
        for name, shape in shapes.items():
            context.set_input_shape(name, shape)
        for name, binding in (self.inputs | self.outputs).items():
            shape = shapes[name] if name in self.inputs else tuple(context.get_tensor_shape(name))
            if min(shape, default=1) < 0:
                cause = self.plan.logger.causes() or " its size depends on the data."
                raise InputError(f"Output '{name}' has no shape for inputs {shapes}:{cause}")
            binding.resize(shape)
            context.set_tensor_address(name, binding.memory.address)
        self._shapes = shapes

    def launch(self) -> None:
        if self._graph:
            self._graph.launch(self.stream)
            return
        if not self.enqueue():
            raise BuildError(f"The engine failed to run:{self.plan.logger.causes()}")
        if not self._warm:  # TensorRT sets itself up on the first run, which cannot be captured
            self._warm = True
            self.stream.synchronize()
            self._graph = self.stream.capture(self.enqueue)

    def enqueue(self) -> bool:
        """Run without the CUDA graph."""
        return bool(self.plan.context.execute_async_v3(self.stream.handle.value))

    def _upload(self, values: NDArray, binding: Binding) -> None:
        spec = binding.spec
        wanted = np.dtype(np.float32) if spec.scale and values.dtype.kind == "f" else binding.dtype
        raw_pixels = wanted.kind == "f" and values.dtype == np.uint8
        if raw_pixels or not np.can_cast(values.dtype, wanted, "same_kind"):
            raise InputError(f"Given {values.dtype} for input {spec}.")
        formats.pack(values, spec, binding.array())
        self.stream.copy(binding.memory.address, binding.host.address, binding.size)
