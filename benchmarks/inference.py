"""Engines, and frames to boxes, beside ModelOpt AutoCast with a plain build.

python -m benchmarks.inference prepare FOLDER PEERS_PYTHON    # needs no GPU
python -m benchmarks.inference run FOLDER
"""

import multiprocessing
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import onnx

from benchmarks.harness import ROOT, builder, empty_folder, heading, measure, row, test_data
from benchmarks.models import write_standin, write_timm
from benchmarks.peer_quantize import compile_plainly
from builder.runtime import Predictor

DATA = test_data()
UNCHECKED = "validation.enabled=false"
RAW = "head.format=raw", "inputs.0.image.in_engine=false"
DETECTORS = {
    "yolov4": ("recipe=yolov4_crowdhuman", "standin=true"),
    "yolov5n": ("recipe=yolov5n", f"model.path={DATA}/models/yolov5n.onnx"),
}
CLASSIFIERS = ("resnet50", "vit_base_patch16_224")
CASES = [(name, batch) for name in DETECTORS for batch in (1, 16)] + [(n, 8) for n in CLASSIFIERS]


def prepare(folder: Path, peers: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with empty_folder() as scratch:
        sources = {
            "yolov4-1": write_standin(scratch / "yolov4.onnx"),
            "yolov5n-1": DATA / "models/yolov5n.onnx",
        }
        # The export has its batch baked in, which the peer cannot change.
        rebatched = builder(
            *DETECTORS["yolov5n"],
            *RAW,
            UNCHECKED,
            "batch=16",
            "precision=fp32",
            "rewrites.pools=false",
        )
        sources["yolov5n-16"] = Path(rebatched.out.strip(), "model.onnx")
        for name in CLASSIFIERS:
            sources[f"{name}-8"] = write_timm(name, scratch / f"{name}.onnx", 8, pretrained=False)
        for name, source in sources.items():
            measure(peers, ROOT / "benchmarks/peer_autocast.py", source, folder / f"{name}.onnx")


def make_engine(folder: Path, who: str, name: str, batch: int) -> Path:
    """Several at once, as nothing is being timed yet."""
    place = Path(f"{who}-{name}-{batch}").absolute()
    place.mkdir()
    os.environ["TMPDIR"] = str(place)
    source = folder / f"{name}-{1 if name == 'yolov4' else batch}.onnx"
    if who == "peer":
        from benchmarks.peer_runners import TorchEngine

        model = onnx.load(source)
        del model.graph.value_info[:]
        for tensor in (*model.graph.input, *model.graph.output):
            tensor.type.tensor_type.shape.dim[0].dim_value = batch
        onnx.save(model, place / "model.onnx")
        compile_plainly(str(place / "model.onnx"), str(place / "model.engine"))
        TorchEngine(place / "model.engine")
        return place
    (place / "model.yaml").write_text(f"model: {{path: {source}}}")
    recipe = (
        (*DETECTORS[name], *(RAW if who == "alone" else ()))
        if name in DETECTORS
        else (f"recipe={place}/model.yaml",)
    )
    return Path(builder(*recipe, UNCHECKED, f"batch={batch}", f"cache.dir={place}").out.strip())


def milliseconds(sides: list[Callable[[], object]], calls: int, rounds: int = 7) -> list[float]:
    """The median of each side's rounds, taken in turn so that both meet the same clocks."""
    import torch

    times: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds + 1):
        for side, taken in zip(sides, times, strict=True):
            started = time.perf_counter()
            for _ in range(calls):
                side()
            torch.cuda.synchronize()
            taken.append((time.perf_counter() - started) * 1000 / calls)
    return [statistics.median(taken[1:]) for taken in times]


def engines_alone(built: dict[tuple[str, str, int], Path]) -> None:
    from benchmarks.peer_runners import TorchEngine, captured

    heading(
        "FP16, the engine alone",
        ["Model", "Batch", "builder, ms", "Peer, ms", "Ratio", "Largest difference"],
    )
    for name, batch in CASES:
        ours, theirs = (
            TorchEngine(built[who, name, batch] / "model.engine") for who in ("alone", "peer")
        )
        ours.input.copy_(theirs.input)
        graphs = [captured(engine.enqueue)[0] for engine in (ours, theirs)]
        own, peer = milliseconds([graph.replay for graph in graphs], 20)
        difference = (ours.outputs[0] - theirs.outputs[0]).abs().max() / theirs.outputs[
            0
        ].abs().max()
        row(name, batch, f"{own:.3f}", f"{peer:.3f}", f"{peer / own:.2f}", f"{difference:.2%}")


def frames_to_boxes(built: dict[tuple[str, str, int], Path]) -> None:
    from benchmarks.peer_runners import WithPolygraphy, WithTorch

    heading(
        "1080p frames to boxes, ms a frame",
        [
            "Model",
            "Batch",
            "builder",
            "PyTorch",
            "Polygraphy",
            "Ratio",
            "Boxes",
            "Our engine with NMS, ms a batch",
        ],
    )
    files = sorted((DATA / "images/coco-val128").rglob("*.jpg"))
    frames = [cv2.resize(cv2.imread(str(file)), (1920, 1080)) for file in files]
    for name, batch in CASES[:4]:
        predictor = Predictor(built["detections", name, batch])
        arguments = (
            built["peer", name, batch] / "model.engine",
            predictor.manifest.head,
            name == "yolov5n",
        )
        groups = [frames[start : start + batch] for start in range(0, len(frames), batch)]

        def through(run: Callable) -> Callable[[], list]:
            return lambda: [answer for group in groups for answer in run(group)]  # noqa: B023

        # Latency waits for each frame. Throughput may overlap one batch with the next.
        sides = [through(predictor) if batch == 1 else lambda p=predictor: list(p.stream(frames))]
        sides += [through(peer(*arguments)) for peer in (WithTorch, WithPolygraphy)]
        own, *peers = (taken / len(frames) for taken in milliseconds(sides, 1, rounds=3))
        boxes = " / ".join(str(sum(map(len, side()))) for side in sides)
        (spec,) = predictor.manifest.tensors.inputs
        predictor({spec.name: np.stack([cv2.resize(each, spec.image_size) for each in groups[0]])})
        whole = statistics.median(predictor.engine.time(launches=20, repeats=7))
        row(
            name,
            batch,
            *(f"{t:.3f}" for t in (own, *peers)),
            f"{min(peers) / own:.2f}",
            boxes,
            f"{whole:.3f}",
        )


def first_result(directory: Path) -> None:
    heading(
        "YOLOv4, from process start to the first result", ["builder", "No runtime cache", "Ratio"]
    )
    bare = shutil.copytree(directory, "bare", ignore=shutil.ignore_patterns("runtime.cache"))
    code = (
        "import sys, time; from builder.runtime import Predictor; "
        "predictor = Predictor(sys.argv[1]); predictor(sys.argv[2]); print(time.time())"
    )
    image = next((DATA / "images/coco-val128").rglob("*.jpg"))
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # as on a machine that has never run this engine

    def seconds(place: Path) -> float:
        started = time.time()
        return float(measure(sys.executable, "-c", code, place, image).out) - started

    rounds = [(seconds(directory), seconds(Path(bare))) for _ in range(3)]
    own, peer = map(statistics.median, zip(*rounds, strict=True))
    row(f"{own:.2f} s", f"{peer:.2f} s", f"{peer / own:.1f}")


def run(folder: Path) -> None:
    jobs = [(who, *case) for case in CASES for who in ("peer", "alone")]
    jobs += [("detections", *case) for case in CASES[:4]]
    with empty_folder():
        with ProcessPoolExecutor(len(jobs), multiprocessing.get_context("spawn")) as pool:
            made = {job: pool.submit(make_engine, folder, *job) for job in jobs}
        built = {job: future.result() for job, future in made.items()}
        engines_alone(built)
        first_result(built["detections", "yolov4", 1])
        frames_to_boxes(built)


if __name__ == "__main__":
    verb, folder, *rest = sys.argv[1:]
    {"prepare": prepare, "run": run}[verb](Path(folder).absolute(), *rest)
