"""Where Q/DQ should go: one CSP stage of YOLOv4 in FP16, and in INT8 under each placement.

python -m benchmarks.placement [PLACEMENT...]    # needs a GPU and standard TensorRT
"""

import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from benchmarks.harness import builder, empty_folder, heading, row
from builder.data.feeds import generated_feed
from builder.graph.edit import Ops, tidy
from builder.manifest import read_manifest
from builder.runtime import Engine

SHAPE, BLOCKS = (16, 256, 64, 64), 8


@dataclass(frozen=True)
class Placement:
    inputs: bool = True
    skips: bool = True
    branches: bool = False
    before_activations: bool = False


PLACEMENTS = {
    "fp16": Placement(inputs=False, skips=False),
    "inputs-alone": Placement(skips=False),
    "inputs-and-skips": Placement(),
    "branches-too": Placement(branches=True),
    "before-activations-too": Placement(before_activations=True),
}


def write_stage(placement: Placement, path: Path) -> None:
    source = gs.Variable("x", np.dtype(np.float32), SHAPE)
    graph = gs.Graph(inputs=[source], opset=17)
    ops, random, done = Ops(graph, "stage"), np.random.default_rng(0), {}

    def quantized(tensor: gs.Tensor, scale: object = 0.05, **axis: int) -> gs.Tensor:
        if tensor.name not in done:
            steps = ops.constant(scale), ops.constant(np.zeros_like(scale, np.int8))
            levels = ops("QuantizeLinear", tensor, *steps, **axis)
            done[tensor.name] = ops("DequantizeLinear", levels, *steps, **axis)
        return done[tensor.name]

    def convolve(x: gs.Tensor, inputs: int, outputs: int, kernel: int = 1) -> gs.Tensor:
        values = random.normal(0, inputs**-0.5 / kernel, (outputs, inputs, kernel, kernel))
        weights = ops.constant(values)
        if placement.inputs:
            x, weights = quantized(x), quantized(weights, abs(values).max((1, 2, 3)) / 127, axis=0)
        y = ops("Conv", x, weights, random.normal(0, 0.1, outputs), pads=[kernel // 2] * 4)
        y = quantized(y) if placement.before_activations else y
        return ops("Mul", y, ops("Tanh", ops("Softplus", y)))

    width, half = SHAPE[1], SHAPE[1] // 2
    bypass, trunk = convolve(source, width, half), convolve(source, width, half)
    for _ in range(BLOCKS):
        branch = convolve(convolve(trunk, half, half), half, half, 3)
        branch = quantized(branch) if placement.branches else branch
        trunk = ops("Add", branch, quantized(trunk) if placement.skips else trunk)
    result = convolve(ops.concat([convolve(trunk, half, half), bypass], 1), width, width)
    result.dtype, result.shape = source.dtype, SHAPE
    graph.outputs = [result]
    onnx.save(gs.export_onnx(tidy(graph), ir_version=8), path)


def build_stage(name: str) -> Path:
    write_stage(PLACEMENTS[name], Path(f"{name}.onnx"))
    Path(f"{name}.yaml").write_text(f"model: {{path: {name}.onnx}}")
    return Path(
        builder(f"recipe={name}.yaml", f"batch={SHAPE[0]}", "validation.enabled=false").out.strip()
    )


def compare(built: dict[str, Path]) -> None:
    heading(f"One CSP stage, {list(SHAPE)}", ["Q/DQ", "ms", "Layers"])
    for name, directory in built.items():
        engine = Engine.load(directory)
        engine.run(generated_feed(engine.tensors.inputs))
        milliseconds = statistics.median(engine.time(launches=20, repeats=7))
        row(name, f"{milliseconds:.3f}", read_manifest(directory).engine_layers)


if __name__ == "__main__":
    with empty_folder():
        compare({name: build_stage(name) for name in sys.argv[1:] or PLACEMENTS})
