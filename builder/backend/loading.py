"""A plan to an execution context, on any TensorRT release."""

import functools
import importlib
from pathlib import Path
from typing import Any

from builder.backend.logger import make_logger
from builder.errors import BuildError, InputError
from builder.progress import log


@functools.cache
def _library(module: str) -> tuple[Any, Any]:
    """TensorRT keeps the first logger that it is given, for the life of the process."""
    try:
        trt = importlib.import_module(module)
    except ImportError as error:
        package = module.replace("_", "-")
        raise InputError(f"This engine is loaded by {package}: pip install {package}") from error
    return trt, make_logger(trt, log.debug)


class LoadedPlan:
    """Create it, and use it, with a CUDA context current."""

    def __init__(self, module: str, plan: Path, kernels: bytes | None) -> None:
        """`kernels` is a saved runtime cache of TensorRT-RTX, which generates them on loading."""
        self.trt, self.logger = _library(module)
        self._runtime = self.trt.Runtime(self.logger)
        self.engine = self._runtime.deserialize_cuda_engine(plan.read_bytes())
        if self.engine is None:
            raise BuildError(f"{module} cannot load {plan}:{self.logger.causes()}")
        self._kernels = None
        if module == "tensorrt_rtx":
            self._config = self.engine.create_runtime_config()
            # Lazily, a CUDA graph would capture the slow kernels that stand in meanwhile.
            eager = self.trt.DynamicShapesKernelSpecializationStrategy.EAGER
            self._config.dynamic_shapes_kernel_specialization_strategy = eager
            self._kernels = self._config.create_runtime_cache()
            if kernels and not self._kernels.deserialize(kernels):
                log.warning("the runtime cache is damaged or from elsewhere; ignoring it")
                self._kernels.reset()
            self._config.set_runtime_cache(self._kernels)
            self.context = self.engine.create_execution_context(self._config)
        else:
            self.context = self.engine.create_execution_context()
        if self.context is None:
            raise BuildError(f"{module} cannot prepare {plan} to run:{self.logger.causes()}")

    def dtype(self, tensor: str) -> str:
        name = self.engine.get_tensor_dtype(tensor).name
        return {"FLOAT": "float32", "HALF": "float16"}.get(name, name.lower())

    def kernels(self) -> bytes | None:
        serialized = None if self._kernels is None else self._kernels.serialize()
        return None if serialized is None else bytes(serialized)
