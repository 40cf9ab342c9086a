"""Published models on real photographs. These need BUILDER_TEST_DATA."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from builder.runtime import Engine
from tests.support import (
    EVALUATION,
    SHARED_DETECTORS,
    UNCHECKED,
    build,
    coco_ap,
    runner,
    shared_detector,
    write_recipe,
)

FLOAT_INPUT = "inputs.0.image.in_engine=false"


def ap_of(run, built, data):
    images = data / "images/coco-val128"
    return coco_ap(run, built, images, images / "instances.json")


@pytest.mark.parametrize("recipe", SHARED_DETECTORS)
def test_the_fp32_graph_reaches_the_reference_ap(data, recipe):
    built = build(*shared_detector(data, recipe), "precision=fp32", *EVALUATION)
    assert ap_of(runner(built), built, data) == pytest.approx(
        SHARED_DETECTORS[recipe][1], abs=0.004
    )


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("recipe", ["yolov5n", "yolo_fastest"])
def test_the_engine_reaches_the_reference_ap(data, recipe, precision):
    built = build(*shared_detector(data, recipe), f"precision={precision}", *EVALUATION)
    engine = Engine.load(built.directory)
    ap = ap_of(lambda x: engine.run(dict.fromkeys(engine.inputs, x)).values(), built, data)
    print(f"{recipe} {precision} engine: AP {ap:.4f}")
    assert ap == pytest.approx(SHARED_DETECTORS[recipe][1], abs=0.005)
    assert engine.uses_cuda_graph


def test_fastmot_records_match_opencvs_decode(data):
    model = data / "models/yolov4-crowdhuman-narrow"
    built = build("recipe=yolov4_crowdhuman_fastmot", f"model.path={model}.onnx", "precision=fp32")
    with np.load(f"{model}.npz") as reference:
        x, rows = (
            reference["pixels"].repeat(16, 2).repeat(16, 3) / np.float32(255),
            reference["rows"],
        )
    records = np.concatenate([level.reshape(-1, 7) for level in runner(built)(x)])
    assert_allclose(records[:, :2] + records[:, 2:4] / 2, rows[:, :2], atol=0.002)
    assert_allclose(records[:, 2:5], rows[:, 2:5], atol=0.002)
    assert_allclose(records[:, 4] * records[:, 6], rows[:, 5:].max(1), atol=0.002)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_the_narrow_yolov4_builds_from_the_shipped_recipe(data, precision):
    built = build(
        "recipe=yolov4_crowdhuman",
        f"model.path={data}/models/yolov4-crowdhuman-narrow.onnx",
        f"calibrator.data={data}/images/coco-val128",
        f"precision={precision}",
    )
    assert built.manifest.share_of_macs(precision) > 0.8


def levels(strides, anchors):
    return [{"stride": s, "anchors": a} for s, a in zip(strides, anchors, strict=True)]


V5_LEVELS = levels(
    (8, 16, 32),
    ([10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]),
)
CUTS = [
    ("yolov5n", [f"/model.24/m.{n}/Conv_output_0" for n in (2, 0, 1)], V5_LEVELS),
    ("yolov5n", [f"/model.24/Transpose{n}_output_0" for n in ("", "_1", "_2")], V5_LEVELS),
    (
        "yolov8n",
        [f"/model.22/cv{k}.{n}/cv{k}.{n}.2/Conv_output_0" for n in range(3) for k in (2, 3)],
        levels((8, 16, 32), ([], [], [])),
    ),
]


@pytest.mark.parametrize(("recipe", "outputs", "head_levels"), CUTS)
def test_raw_heads_at_another_batch_decode_as_the_model_does(data, recipe, outputs, head_levels):
    _, path = shared_detector(data, recipe)
    common = path, "precision=fp32", "head.format=boxes", "batch=[1,2,2]", UNCHECKED, FLOAT_INPUT
    cut = write_recipe("cut", defaults=[recipe], outputs=outputs, head={"levels": head_levels})
    x = np.random.default_rng(0).random((2, 3, 640, 640), np.float32)
    ours, theirs = runner(build(cut, *common))(x), runner(build(f"recipe={recipe}", *common))(x)
    assert_allclose(ours[0], theirs[0], atol=0.01)
    assert_allclose(ours[1], theirs[1], atol=1e-5)


def test_another_size_than_the_exports_grid_names_the_node(cli, data):
    run = cli(*shared_detector(data, "yolov5n"), "inputs.0.shape=[1,3,512,1024]")
    assert run.refused("/model.24/Reshape")
