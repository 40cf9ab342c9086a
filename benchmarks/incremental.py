"""What the build system itself costs.

python -m benchmarks.incremental [unchanged] [sweep] [large] [imports]
"""

import statistics
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx_graphsurgeon as gs

from benchmarks.harness import builder, empty_folder, heading, measure, row, test_data
from benchmarks.models import write_standin
from builder.data.scenes import generate_scene
from builder.graph.edit import Ops
from builder.graph.files import WEIGHTS, save

EMPTY_HYDRA = """
import hydra
hydra.main(version_base=None)(lambda config: None)()
"""
INT8 = "precision=int8", "backend=rtx"
REPEATS = 9


def unchanged() -> None:
    heading(
        f"An unchanged build, median of {REPEATS}", ["Recipe", "builder", "Empty Hydra", "Ratio"]
    )
    with empty_folder() as folder:
        Path("empty.py").write_text(EMPTY_HYDRA)
        Path("images").mkdir()
        for seed in range(5000):
            cv2.imwrite(f"images/{seed}.jpg", generate_scene(seed, 240, 320).pixels)
        model = f"model.path={write_standin(folder / 'yolov4.onnx')}"
        large = "recipe=yolov4_crowdhuman", model, "calibrator.data=images", "calibrator.samples=8"
        cases = {
            "demo": ("recipe=demo",),
            "YOLOv4, 5000 images": (*large, "validation.enabled=false"),
        }
        for name, words in cases.items():
            builder(*words, *INT8)
            pairs = [
                (builder(*words, *INT8), measure(sys.executable, "empty.py"))
                for _ in range(REPEATS)
            ]
            ours, empty = (
                statistics.median(cost.seconds for cost in side)
                for side in zip(*pairs, strict=True)
            )
            row(name, f"{ours:.3f} s", f"{empty:.3f} s", f"{ours / empty:.2f}")


def sweep() -> None:
    heading("yolov5n, check off, cold cache, median of 3", ["int8", "fp32,fp16,int8", "Ratio"])
    data, seconds = test_data(), {"int8": [], "fp32,fp16,int8": []}
    words = "recipe=yolov5n", f"model.path={data}/models/yolov5n.onnx", "validation.enabled=false"
    for precision in [*seconds] * 3:
        with empty_folder():
            images = f"calibrator.data={data}/images/coco-train128-calib"
            seconds[precision].append(
                builder("-m", *words, images, f"precision={precision}", "backend=rtx").seconds
            )
    alone, swept = map(statistics.median, seconds.values())
    row(f"{alone:.1f} s", f"{swept:.1f} s", f"{swept / alone:.2f}")


def write_large_model(folder: Path, width: int = 4096, depth: int = 34) -> float:
    random = np.random.default_rng(0)
    x = gs.Variable("x", np.float32, (1, width))
    graph = gs.Graph(inputs=[x], opset=19)
    ops = Ops(graph, "layer")
    for _ in range(depth):
        weights = (random.random((width, width), np.float32) - 0.5) / np.float32(width**0.5)
        x = ops("Add", x, ops("Tanh", ops("MatMul", x, weights)))
    x.dtype, graph.outputs = np.float32, [x]
    save(graph, folder)
    (folder / "samples").mkdir()
    for index in range(16):
        np.save(folder / f"samples/{index}.npy", random.standard_normal(width, np.float32))
    return (folder / WEIGHTS).stat().st_size / 2**30


def large() -> None:
    heading("A model over 2 GB, outside the compile", ["Precision", "Cost", "Times its size"])
    with empty_folder() as folder:
        size = write_large_model(folder)
        Path("large.yaml").write_text("model: {path: model.onnx}\ncalibrator: {data: samples}\n")
        for precision in "fp32", "fp16", "int8":
            cost = builder(
                "recipe=large.yaml", f"precision={precision}", "backend=rtx", children=False
            )
            row(precision, cost, f"{cost.gibibytes / size:.2f} of {size:.2f} GiB")


def imports() -> None:
    from tests.darknet_models import write_large_darknet
    from tests.support import build, write_recipe
    from tests.uff_files import write_large_uff

    heading("A 100 MB model, FP16, seconds", ["Format", "parse", "compile"])
    for name, write in ("model.uff", write_large_uff), ("model.weights", write_large_darknet):
        with empty_folder() as folder:
            write(folder / name)
            steps = build(
                write_recipe(model={"path": name}), "validation.enabled=false", "backend=rtx"
            ).steps
            row(name, f"{steps['parse']:.2f}", f"{steps['compile']:.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (unchanged, sweep, large, imports)}
    for name in sys.argv[1:] or parts:
        parts[name]()
