"""From a folder of images to an INT8 engine, beside ModelOpt and ONNX Runtime's quantizer.

python -m benchmarks.int8 --peers PYTHON [detectors] [standin] [scaling] [classifiers] [devices]
"""

import argparse
import shutil
from contextlib import suppress
from pathlib import Path

import onnxruntime as ort
import yaml

from benchmarks.harness import ROOT, Cost, builder, empty_folder, heading, measure, row, test_data
from benchmarks.models import write_standin, write_timm
from builder.backend.cuda import visible_gpus
from builder.data.feeds import load_feed
from builder.data.labels import find_labels, read_labels
from builder.data.samples import find_samples
from builder.graph.session import in_parallel
from builder.manifest import Manifest, read_manifest
from builder.pipeline import build
from builder.quality.scoring import Scorer
from builder.recipe.compose import compose_jobs
from builder.store.cache import Store

DATA = test_data()
IMAGES = DATA / "images/coco-train128-calib"
INT8 = "precision=int8", "backend=rtx", "head.format=raw", "inputs.0.image.in_engine=false"
UNCHECKED = "validation.enabled=false"
DETECTORS = {
    "yolov5n": (DATA / "models/yolov5n.onnx", "letterbox", 640),
    "yolo_fastest": (DATA / "models/yolo-fastest-1.1.onnx", "stretch", 320),
}


def score(graph: Path, manifest: Manifest, images: Path, labels: Path) -> float:
    """Every tool's file is scored alike: by ONNX Runtime, with nothing fused."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session, tensors = ort.InferenceSession(graph, options), manifest.tensors
    with Store(Path("scoring")) as store:
        samples = find_samples(store, "images", str(images))
        truths = read_labels(find_labels(store.digests, str(labels), samples), samples)
    scorer, names = Scorer(tensors, manifest.head, truths), [spec.name for spec in tensors.outputs]

    def predict(sample: object) -> tuple:
        feed = load_feed([sample], tensors.inputs)
        outputs = dict(zip(names, session.run(names, feed.tensors), strict=True))
        return scorer.predict(outputs)[0], feed.placements[0]

    return next(
        iter(scorer.score(*zip(*in_parallel(predict, samples.items), strict=True)).values())
    )


def coco_ap(graph: Path, manifest: Manifest) -> str:
    images = DATA / "images/coco-val128"
    return f"{score(graph, manifest, images, images / 'instances.json'):.4f}"


def peer(python: str, tool: str, model: Path, count: int, resize: str, size: int) -> Cost:
    return measure(
        python, ROOT / "benchmarks/peer_quantize.py", tool, model, IMAGES, count, resize, size
    )


def detectors(peers: str) -> None:
    heading("128 calibration images", ["Model", "Tool", "Cost", "AP", "INT8 MACs"])
    for name, (model, resize, size) in DETECTORS.items():
        recipe = f"recipe={name}", f"model.path={model}", f"calibrator.data={IMAGES}"
        for label, check in ("builder", ()), ("builder, check off", (UNCHECKED,)):
            with empty_folder():
                cost = builder(*recipe, "precision=int8", "backend=rtx", *check)
                raw = Path(builder(*recipe, *INT8, *check).out.strip())
                manifest = read_manifest(raw)
                share = f"{manifest.share_of_macs('int8'):.0%}"
                row(name, label, cost, coco_ap(raw / "model.onnx", manifest), share)
        with empty_folder():
            for tool in ("modelopt", "onnxruntime") if peers else ():
                try:
                    cost = peer(peers, tool, model, 128, resize, size)
                    row(name, tool, cost, coco_ap(Path("peer.onnx"), manifest), "")
                except RuntimeError as error:
                    row(name, tool, f"failed: {str(error).strip().splitlines()[-1][-60:]}", "", "")
            row(name, "float32", "", coco_ap(model, manifest), "")


def standin(peers: str) -> None:
    heading("Full-size YOLOv4, 32 images, check off", ["Tool", "Cost"])
    with empty_folder() as folder:
        model = write_standin(folder / "yolov4.onnx")
        words = f"model.path={model}", f"calibrator.data={IMAGES}", "calibrator.samples=32"
        row("builder", builder("recipe=yolov4_crowdhuman", *words, *INT8[:2], UNCHECKED))
        if peers:
            row("modelopt", peer(peers, "modelopt", model, 32, "stretch", 512))


def scaling(peers: str) -> None:
    heading("yolov5n, check off", ["Images", "Cost"])
    for copies in 1, 10:
        with empty_folder() as folder:
            for index, file in enumerate(sorted(IMAGES.rglob("*.jpg")) * copies):
                # Decoders ignore what follows a JPEG, and builder would skip exact duplicates.
                (folder / f"{index}.jpg").write_bytes(file.read_bytes() + b"%d" % index)
            words = f"model.path={DETECTORS['yolov5n'][0]}", "calibrator.samples=2000", UNCHECKED
            row(128 * copies, builder("recipe=yolov5n", "calibrator.data=*.jpg", *INT8[:2], *words))


def devices(peers: str) -> None:
    heading("The statistics pass, YOLOv4 stand-in, 128 images", ["Device", "Seconds"])
    # 146 samples leave 128 once the check's are held out. FP8 shares INT8's statistics.
    words = "recipe=yolov4_crowdhuman", "standin=true", "precision=fp8", "calibrator.samples=146"
    for device in ("cuda", "cpu") if visible_gpus() else ():
        with empty_folder():
            (job,) = compose_jobs([*words, UNCHECKED, f"calibrator.device={device}"])
            with _UntilObserved(Path("cache").absolute()) as store, suppress(StopIteration):
                build(job, store)
            row(device, f"{store.seconds['observe']:.1f}")


class _UntilObserved(Store):
    def locate(self, *arguments: object) -> tuple:
        if "observe" in self.seconds:
            raise StopIteration
        return super().locate(*arguments)


def classifiers(peers: str) -> None:
    heading(
        "Calibrated on 125 ImageNet images, scored on 875",
        ["Model", "Cost", "Float", "INT8", "INT8 MACs"],
    )
    source = DATA / "images/imagenet-1000"
    image = {"resize": "crop", "interpolation": "cubic"}
    image |= {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    for name in "resnet18.a1_in1k", "mobilenetv3_small_100.lamb_in1k":
        with empty_folder() as folder:
            for index, file in enumerate(sorted((source / "images").iterdir())):
                part = folder / ("scored" if index % 8 else "calibration")
                part.mkdir(exist_ok=True)
                shutil.copy(file, part)
            model = write_timm(name, folder / "model.onnx")
            Path("recipe.yaml").write_text(
                yaml.dump({"model": {"path": str(model)}, "inputs": [{"image": image}]})
            )
            cost = builder("recipe=recipe.yaml", "calibrator.data=calibration", *INT8[:2])
            built = Path(cost.out.strip())
            manifest = read_manifest(built)
            graphs = model, built / "model.onnx"
            top1 = [
                f"{score(g, manifest, folder / 'scored', source / 'labels.csv'):.1%}"
                for g in graphs
            ]
            row(name, cost, *top1, f"{manifest.share_of_macs('int8'):.0%}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (detectors, standin, scaling, classifiers, devices)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default="", help="a Python that has nvidia-modelopt[onnx]")
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.peers)
