"""The accuracy check, and recovery."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from builder.quality.engine_check import _compare_detections
from builder.quality.outputs import OutputJudge
from builder.recipe.schema import Nms
from tests.support import (
    DEMO,
    UNCHECKED,
    build,
    coco_validation,
    noise,
    precisions,
    runner,
    shared_detector,
    write_convnet,
    write_images,
    write_model,
    write_recipe,
    write_tensors,
)

INT8 = "precision=int8"


def assert_nothing_published():
    assert [path.name for path in Path("outputs").iterdir()] == [".cache"]


def test_scales_a_hundred_times_too_small_fail_and_name_layers(cli):
    build("recipe=demo", INT8, "cache.calibration=ranges.json", "output_dir=first")
    document = json.loads(Path("ranges.json").read_text())
    document["ranges"] = {name: value / 100 for name, value in document["ranges"].items()}
    Path("ranges.json").write_text(json.dumps(document))
    for data in "pkg://demo/validation", "null":
        words = f"validation.data={data}", "calibrator.data=null"
        run = cli("recipe=demo", INT8, "cache.calibration=ranges.json", *words)
        assert run.refused("Layers to blame: /", status=3)
    assert_nothing_published()


def test_calibrating_on_the_wrong_scale_fails_on_real_input(cli):
    words = write_convnet(), write_tensors(3, 16, 16, scale=255), INT8
    write_images("real")
    assert cli(*words, "validation.data=real").refused("a_node", status=3)
    assert_nothing_published()


def write_outlier_model():
    """`b` reads one huge channel that it ignores, beside small ones that it needs."""
    gains = np.float32([1000] + [1] * 15)
    write_model(
        """(float[1,16] x) => (float[1,16] y) {
            a = MatMul(x, w1)
            b = MatMul(a, w2)
            c = MatMul(b, w3)
            y = MatMul(c, w3)
        }""",
        w1=noise(16, 16, scale=0.3) * gains,
        w2=noise(16, 16, seed=1, scale=0.3) / gains[:, None],
        w3=noise(16, 16, seed=2, scale=0.3),
    )
    return write_recipe(), write_tensors(16, count=64), INT8


def test_recovery_keeps_the_one_damaging_layer_and_lists_it(cli):
    run = cli(*write_outlier_model())
    assert "kept fp16  b_node\n" in run.err
    assert json.loads((run.directory / "calibration.json").read_text())["kept"]["fp16"] == [
        "b_node"
    ]
    assert set(precisions(build(*write_outlier_model(), UNCHECKED)).values()) == {"int8"}


def test_an_unreachable_limit_fails(cli):
    assert cli(*write_outlier_model(), "validation.max_drop=1e-9").refused("1e-09", status=3)


def write_overflowing_model(gain):
    write_model(
        """(float[1,16] x) => (float[1,16] y) {
            a = MatMul(x, w)
            big = MatMul(a, up)
            small = MatMul(big, down)
            y = MatMul(small, w)
        }""",
        w=noise(16, 16, scale=0.3),
        up=noise(16, 16, seed=1, scale=gain),
        down=noise(16, 16, seed=2, scale=0.1 / gain),
    )
    return write_recipe()


def test_an_overflow_with_no_data_is_caught_though_the_cpu_would_hide_it(cli):
    write_model(
        """(float[1,16] x) => (float[1,16] y) {
            big = MatMul(x, up)
            y = MatMul(big, down)
        }""",
        up=np.full((16, 16), 30000, np.float32),
        down=noise(16, 16, scale=0.001),
    )
    assert cli(write_recipe()).refused("NaN or infinity", "big_node", "calibrator.data", status=3)
    assert_nothing_published()


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_an_overflow_that_only_data_shows_is_recovered(precision):
    words = write_overflowing_model(100), write_tensors(16, count=64, scale=500)
    built = build(*words, f"precision={precision}")
    assert precisions(built)["big_node"] == precisions(built)["small_node"] == "fp32"
    assert precision in precisions(built).values()
    assert np.isfinite(runner(built)(noise(1, 16, scale=500))[0]).all()


def test_data_does_not_change_a_float_graph_that_passes():
    without = build(write_convnet())
    assert without.manifest.checks.graph.generated
    assert build("recipe=model", "calibrator.data=absent").directory == without.directory
    with_data = build("recipe=model", write_images())
    assert with_data.directory == without.directory
    assert not with_data.manifest.checks.graph.generated


def test_ruined_scores_beside_right_boxes_are_seen_where_a_cosine_is_blind():
    random = np.random.default_rng(0)
    expected = np.concatenate([random.random((1, 500, 4)) * 640, random.random((1, 500, 1))], 2)
    found = expected * [1, 1, 1, 1, 0]
    assert np.vdot(expected, found) / np.linalg.norm(expected) / np.linalg.norm(found) > 0.9999
    judge = OutputJudge()
    assert judge.drop(judge.compare({"y": expected}, {"y": found})) > 0.4


@pytest.mark.parametrize(
    ("rows", "classes", "shift", "gain", "wrong"),
    [
        ([0, 2], [0, 1], 0, 1, False),
        ([1, 2], [0, 1], 0, 1, False),  # rounding chose the other of two near twins
        ([0], [0], 0, 1, True),
        ([0, 1, 2], [0, 0, 1], 0, 1, True),
        ([0, 2], [0, 0], 0, 1, True),
        ([0, 2], [0, 1], 4, 1, True),
        ([0, 2], [0, 1], 0, 0.7, True),
    ],
)
def test_an_engines_detections_are_judged_against_the_candidates(rows, classes, shift, gain, wrong):
    boxes = np.float32([[0, 0, 20, 20], [1, 1, 21, 21], [50, 50, 70, 70]])
    scores = np.float32([[0.9, 0], [0.899, 0], [0, 0.8]])
    found = boxes[rows] + shift, scores.max(1)[rows] * gain, np.array(classes)
    tally = _compare_detections(Nms(), boxes, scores, np.array([len(rows)]), *found)
    assert (((tally["boxes"] + tally["scores"]) / tally["energy"]) ** 0.5 > 0.05) == wrong


def test_yolo_text_labels_score_as_coco_json_does():
    document = json.loads((DEMO / "labels.json").read_text())
    Path("labels").mkdir()
    for entry in document["annotations"]:
        left, top, width, height = np.divide(entry["bbox"], 128)
        with Path(f"labels/{entry['image_id']:03}.txt").open("a") as file:
            print(
                entry["category_id"] - 1,
                left + width / 2,
                top + height / 2,
                width,
                height,
                file=file,
            )
    from_json = build("recipe=demo").manifest.checks.graph.scores
    assert (
        build("recipe=demo", "validation.labels=labels").manifest.checks.graph.scores == from_json
    )
    assert from_json["float AP"] > 0.9


@pytest.mark.parametrize("header", ["", "file;class_index\r\n"])
def test_a_classifier_is_judged_by_top_1(cli, header):
    write_model(
        """(float[1,3,8,8] x) => (float[1,3] y) {
            mean = GlobalAveragePool(x)
            flat = Flatten(mean)
            y = Gemm(flat, w)
        }""",
        w=np.eye(3, dtype=np.float32) * 9,
    )
    Path("images").mkdir()
    for index in range(3):
        cv2.imwrite(f"images/{index}.png", np.tile(np.uint8(np.eye(3)[2 - index] * 200), (8, 8, 1)))
    Path("labels.csv").write_text(f"{header}0.png;0\r\n1.png;1\r\n2.png;0\r\n")
    recipe = write_recipe(
        inputs=[{"image": {}}], validation={"data": "images", "labels": "labels.csv"}
    )
    measured = build(recipe).manifest.checks.graph
    assert (measured.task, measured.details["top-1 agreement"]) == ("classification", 1)
    assert measured.scores == {"float top-1": 0.6667, "built top-1": 0.6667}
    Path("labels.csv").write_text("0.png;0")
    assert cli(recipe).refused("no label for 2 samples")


@pytest.mark.parametrize(
    ("recipe", "least"), [("yolov5n", 0.333), ("yolo_fastest", 0.161), ("yolov8n", 0.405)]
)
def test_trained_detectors_keep_their_accuracy_in_int8_unasked(data, recipe, least):
    words = *shared_detector(data, recipe), INT8, "cache.calibration=ranges.json"
    build(*words, f"calibrator.data={data}/images/coco-train128-calib")
    assert build(*words).manifest.checks.graph.generated
    manifest = build(*words, *coco_validation(data)).manifest
    assert manifest.checks.graph.scores["built AP"] >= least
    assert manifest.share_of_macs("int8") >= 0.8
