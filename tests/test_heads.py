"""Decoding, against the formulas written out in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support import UNCHECKED, build, noise, runner, write_model, write_recipe, write_tensors

ANCHORS = {8: [[10, 13], [16, 30]], 16: [[30, 61], [62, 45]], 32: [[116, 90], [156, 198]]}
ANCHORS[64] = [[436, 615], [739, 380]]
CLASSES = 3


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def write_detector(strides, channels=(16,), tail=None, **weights):
    """One strided convolution for each output. `tail` is nodes from c{n} to y{n}."""
    heads = [(stride, width) for stride in strides for width in channels]
    nodes = "\n".join(
        f"c{n} = Conv<strides=[{s},{s}]>(x, w{n})\n" + (tail or "y{n} = Identity(c{n})").format(n=n)
        for n, (s, _) in enumerate(heads)
    )
    outputs = ", ".join(f"float[] y{n}" for n in range(len(heads)))
    weights |= {
        f"w{n}": noise(width, 3, 1, 1, seed=n, scale=0.6) for n, (_, width) in enumerate(heads)
    }
    write_model(f"(float[N,3,H,W] x) => ({outputs}) {{ {nodes} }}", **weights)


def write_head(kind, strides, shape=(1, 3, 64, 128), scale=None, **keys):
    levels = [{"stride": s} for s in strides]
    if kind != "yolov8":
        levels = [{"stride": s, "anchors": ANCHORS[s], "scale_xy": scale} for s in strides]
    head = {"type": kind, "classes": CLASSES, "levels": levels, "format": "boxes"} | keys
    return write_recipe(inputs=[{"shape": list(shape)}], head=head, precision="fp32")


def decode(raw, stride, scale, squared, squash=sigmoid):
    """Rows of centre, size, objectness and probabilities, by anchor, row and column."""
    batch, _, rows, columns = raw.shape
    t = raw.reshape(batch, 2, 5 + CLASSES, rows, columns).transpose(0, 1, 3, 4, 2)
    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1)
    centres = (cells + scale * squash(t[..., :2]) - (scale - 1) / 2) * stride
    growth = (2 * squash(t[..., 2:4])) ** 2 if squared else np.exp(t[..., 2:4])
    sizes = growth * np.reshape(ANCHORS[stride], (2, 1, 1, 2))
    return np.concatenate([centres, sizes, squash(t[..., 4:])], -1).reshape(batch, -1, 5 + CLASSES)


def assert_decoded(outputs, rows):
    boxes, scores = outputs
    corners = np.concatenate(
        [rows[..., :2] - rows[..., 2:4] / 2, rows[..., :2] + rows[..., 2:4] / 2], -1
    )
    assert_allclose(boxes, corners, rtol=1e-4, atol=1e-3)
    assert_allclose(scores, rows[..., 4:5] * rows[..., 5:], atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "in_file", "in_recipe", "scale", "new_coords"),
    [
        ("yolov4", (8, 16, 32), (8, 16, 32), 1.2, False),
        ("yolov4", (32, 16), (16, 32), None, False),
        ("yolov4", (8, 16), (8, 16), 2.0, True),
        ("yolov5", (8, 16, 32, 64), (8, 16, 32, 64), None, False),
    ],
)
def test_anchored_heads(kind, in_file, in_recipe, scale, new_coords):
    write_detector(in_file, tail="y{n} = Sigmoid(c{n})" if new_coords else None)
    built = build(write_head(kind, in_recipe, scale=scale, new_coords=new_coords), "batch=2")
    x = noise(2, 3, 64, 128)
    raw = dict(zip(in_file, runner("model.onnx")(x), strict=True))
    settings = scale or (2 if kind == "yolov5" else 1), new_coords or kind == "yolov5"
    squash = (lambda values: values) if new_coords else sigmoid
    rows = [decode(raw[stride], stride, *settings, squash) for stride in in_recipe]
    assert_decoded(runner(built)(x), np.concatenate(rows, 1))


@pytest.mark.parametrize(
    "tail",
    [
        "y{n} = Transpose<perm=[0,2,3,1]>(c{n})",
        "r{n} = Reshape(c{n}, s)\n y{n} = Transpose<perm=[0,1,3,4,2]>(r{n})",
    ],
)
def test_transposed_heads_decode_alike(tail):
    x = noise(1, 3, 64, 128)
    write_detector([8])
    rows = decode(runner("model.onnx")(x)[0], 8, 2, True)
    write_detector([8], tail=tail, s=[1, 2, 8, 8, 16])
    assert_decoded(runner(build(write_head("yolov5", [8])))(x), rows)


@pytest.mark.parametrize("channels", [(64, CLASSES), (CLASSES, 64), (64 + CLASSES,)])
def test_raw_yolov8(channels):
    write_detector([16], channels)
    x = noise(1, 3, 64, 128)
    raw = np.concatenate(sorted(runner("model.onnx")(x), key=lambda y: -y.shape[1]), 1)[0]
    weights = np.exp(raw[:64].reshape(4, 16, -1))
    distances = (weights / weights.sum(1, keepdims=True) * np.arange(16)[:, None]).sum(1).T
    centres = np.stack(np.meshgrid(np.arange(8), np.arange(4)), -1).reshape(-1, 2) + 0.5
    boxes, scores = runner(build(write_head("yolov8", [16])))(x)
    assert_allclose(
        boxes[0],
        np.hstack([centres - distances[:, :2], centres + distances[:, 2:]]) * 16,
        atol=1e-3,
    )
    assert_allclose(scores[0], sigmoid(raw[64:]).reshape(CLASSES, -1).T, atol=1e-5)


def test_decoded_rows_need_no_image_input():
    write_model("(float[1,20,8] x) => (float[1,20,8] y) { y = Abs(x) }")
    built = build(write_recipe(head={"type": "yolov5", "classes": CLASSES, "format": "boxes"}))
    assert_decoded(runner(built)(noise(1, 20, 8)), abs(noise(1, 20, 8)))


def test_fastmot_records_at_varying_batch_and_size():
    write_detector([8, 16])
    shape = [[1, 2, 3], 3, [32, 64, 96], [32, 64, 128]]
    run = runner(build(write_head("yolov4", [16, 8], shape, 1.1, format="fastmot")))
    for batch, height, width in (1, 32, 32), (3, 96, 64):
        x = noise(batch, 3, height, width)
        for records, raw, stride in zip(
            run(x), runner("model.onnx")(x)[::-1], (16, 8), strict=True
        ):
            rows = decode(raw, stride, 1.1, False)
            assert records.shape == (batch, 7 * rows.shape[1], 1, 1)
            records = records.reshape(batch, -1, 7)
            assert_allclose(
                records[..., :2] * (width, height),
                rows[..., :2] - rows[..., 2:4] / 2,
                rtol=1e-4,
                atol=1e-3,
            )
            assert_allclose(records[..., 2:4] * (width, height), rows[..., 2:4], rtol=1e-4)
            assert_array_equal(records[..., 5], rows[..., 5:].argmax(-1))
            assert_allclose(
                records[..., [4, 6]], np.stack([rows[..., 4], rows[..., 5:].max(-1)], -1), atol=1e-5
            )


def test_detections_when_the_smallest_picture_has_fewer_boxes_than_candidates():
    write_detector([8])
    shape = [1, 3, [16, 64, 256], [16, 64, 256]]
    built = build(
        write_head("yolov4", [8], shape, format="detections"),
        "nms.score_threshold=0",
        "nms.iou_threshold=1",
    )
    assert runner(built)(noise(1, 3, 16, 16))[0].tolist() == [[8]]


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_models_own_decode_stays_in_float32(precision):
    write_model(
        """(float[1,3,4,4] x) => (float[1,16,8] y) {
            c = Conv(x, w)
            r = Reshape(c, s)
            t = Transpose<perm=[0,2,1]>(r)
            p = Sigmoid(t)
            y = Add(p, far)
        }""",
        w=noise(8, 3, 1, 1),
        s=[1, 8, 16],
        far=np.float32([1270.3, 1270.3, 10, 10, 0, 0, 0, 0]),
    )
    built = build(
        write_recipe(head={"type": "yolov5", "classes": 3, "format": "boxes"}),
        f"precision={precision}",
        write_tensors(3, 4, 4),
    )
    assert built.manifest.layers[0].precision == precision
    assert built.manifest.checks.graph.details["error in boxes"] < 0.002


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("head.classes=80", ["80 classes", "3 classes would fit"]),
        ("head.levels.0.anchors=[[1,1],[2,2],[3,3]]", ["3 anchors", "no number of classes"]),
        ("head.levels.0.stride=4", ["stride 4", "16x32", "y0"]),
        ("head.levels=[{stride:8,anchors:[1,1,2,2]}]", ["does not account for y1"]),
        ("head.levels=[]", ["decode by itself"]),
        ("inputs.0.shape=[1,3,60,128]", ["stride 8"]),
    ],
)
def test_a_head_that_does_not_fit_is_refused(cli, override, words):
    write_detector([8, 16])
    assert cli(write_head("yolov4", [8, 16]), override, UNCHECKED).refused(*words)


def test_a_decoded_model_states_the_count_that_fits(cli):
    write_model("(float[1,6,500] x) => (float[1,6,500] y) { y = Abs(x) }")
    assert cli(write_recipe(head={"type": "yolov8", "classes": 80})).refused("2 classes would fit")


def test_levels_may_disagree_on_new_coords():
    write_detector([8, 16])
    plain = build(write_head("yolov4", [8, 16]))
    squared = build("recipe=model", "head.new_coords=true", UNCHECKED)
    mixed = build("recipe=model", "head.levels.1.new_coords=true", UNCHECKED)
    x, fine = noise(1, 3, 64, 128), 2 * 8 * 16
    for first, second, both in zip(*(runner(b)(x) for b in (plain, squared, mixed)), strict=True):
        assert_array_equal(both, np.concatenate([first[:, :fine], second[:, fine:]], 1))
