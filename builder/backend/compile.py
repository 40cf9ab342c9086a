"""An ONNX file to a plan. This runs in a child process."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from builder.backend.logger import make_logger
from builder.backend.toolchain import Toolchain
from builder.errors import BuildError, InputError
from builder.tensors import TensorSpec


@dataclass(frozen=True)
class Options:
    workspace: int
    tf32: bool


def compile_plan(
    model: Path, plan: Path, inputs: tuple[TensorSpec, ...], options: Options, toolchain: Toolchain
) -> None:
    trt: Any = importlib.import_module(toolchain.module)
    logger = make_logger(trt, lambda line: print(line, flush=True))
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(model)):
        error = parser.get_error(0)
        raise InputError(
            f"{toolchain} cannot take node '{error.node_name()}' ({error.node_operator()}): "
            f"{error.desc():.400}"
        )
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, options.workspace)
    (config.set_flag if options.tf32 else config.clear_flag)(trt.BuilderFlag.TF32)
    if dynamic := [spec for spec in inputs if spec.min != spec.max]:
        profile = builder.create_optimization_profile()
        for spec in dynamic:
            profile.set_shape(spec.name, spec.min, spec.opt, spec.max)
        config.add_optimization_profile(profile)
    serialized = builder.build_serialized_network(network, config)
    if serialized is None:
        raise BuildError(f"{toolchain} could not build the engine:{logger.causes()}")
    plan.write_bytes(serialized)
