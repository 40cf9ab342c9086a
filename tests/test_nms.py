import numpy as np
import onnx_graphsurgeon as gs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from builder.graph.attach import decoder
from builder.graph.edit import Ops, tidy
from builder.graph.nms import suppress
from builder.graph.predictions import Predictions
from builder.graph.session import Session
from builder.recipe.schema import Head, Nms
from builder.records import to_plain
from builder.runtime import Engine
from builder.tensors import Interface, TensorSpec
from tests.support import build, greedy_nms, runner, write_model, write_recipe

BOXES, CLASSES = 400, 3


def crowd(seed, boxes=BOXES, classes=CLASSES):
    """Rows of centre, size and class scores. Whole pixels make corners exact; no scores tie."""
    random = np.random.default_rng(seed)
    places = np.hstack(
        [random.integers(0, 120, (boxes, 2)), 2 * random.integers(0, 30, (boxes, 2))]
    )
    scores = random.permutation(boxes * classes).reshape(boxes, classes) / (boxes * classes)
    return np.hstack([places, scores]).astype(np.float32)


def chain():
    """Each box overlaps only its neighbours, so whether it stays depends on all before it."""
    rows = np.zeros((BOXES, 4 + CLASSES), np.float32)
    rows[:, 0], rows[:, 2:4], rows[:, 4] = (
        np.arange(BOXES) * 5 + 4000,
        20,
        np.linspace(1, 0.3, BOXES),
    )
    return rows


def scenes():
    return np.stack([chain(), crowd(1), np.zeros_like(chain()), crowd(2)])


def assert_greedy(outputs, batch, nms):
    for rows, count, boxes, scores, classes in zip(batch, *outputs, strict=True):
        corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
        kept = greedy_nms(corners, rows[:, 4:], nms)
        assert count.tolist() == [len(kept)]
        assert_array_equal(classes[: len(kept)], [kind for _, kind in kept])
        assert_allclose(boxes[: len(kept)], corners[[row for row, _ in kept]])
        assert_allclose(scores[: len(kept)], [rows[row, 4 + kind] for row, kind in kept])
        assert not (
            boxes[len(kept) :].any() or scores[len(kept) :].any() or classes[len(kept) :].any()
        )


@given(
    seed=st.integers(0, 1000),
    boxes=st.sampled_from([8, 50, 200, 600, 3073, 10_001]),
    classes=st.integers(1, 3),
    nms=st.builds(
        Nms,
        st.sampled_from([0.0, 0.25, 0.9]),
        st.sampled_from([0.0, 0.2137, 0.4513, 1.0]),
        st.integers(1, 150),
        st.sampled_from([1, 7, 64, 300, 3840]),
        st.booleans(),
    ),
)
def test_it_equals_greedy_nms(seed, boxes, classes, nms):
    batch = np.stack([crowd(seed, boxes, classes), crowd(seed + 1, boxes, classes)])
    spec = TensorSpec("rows", "float32", *[batch.shape] * 3, batched=True)
    run = Session(decoder(Interface((), (spec,)), Head("yolov8", classes), nms))
    assert_greedy(run({"rows": batch}).values(), batch, nms)


def build_nms(nms, batch):
    write_model(
        f"(float[1,{BOXES},7] x) => (float[1,7,{BOXES}] y) {{ y = Transpose<perm=[0,2,1]>(x) }}"
    )
    head = {"type": "yolov8", "classes": CLASSES}
    return build(write_recipe(head=head, nms=to_plain(nms), batch=batch))


@pytest.mark.parametrize("batch", [4, [1, 2, 4]])
def test_a_chain_a_crowd_and_an_empty_image(batch):
    nms = Nms(iou_threshold=0.4513, max_detections=200)
    built = build_nms(nms, batch)
    outputs = runner(built)(scenes())
    assert outputs[0][[0, 2], 0].tolist() == [BOXES // 2, 0]
    assert_greedy(outputs, scenes(), nms)
    assert [(spec.name, spec.dtype, spec.max) for spec in built.manifest.tensors.outputs] == [
        ("num_detections", "int32", (4, 1)),
        ("detection_boxes", "float32", (4, 200, 4)),
        ("detection_scores", "float32", (4, 200)),
        ("detection_classes", "int32", (4, 200)),
    ]


@pytest.mark.gpu
@pytest.mark.parametrize("multi_label", [False, True])
def test_the_engine_equals_greedy_nms_in_a_cuda_graph(multi_label):
    nms = Nms(
        iou_threshold=0.4513, max_detections=200, max_candidates=2000, multi_label=multi_label
    )
    engine = Engine.load(build_nms(nms, [1, 2, 4]).directory)
    for batch in scenes(), scenes()[::-1], scenes()[:1], scenes()[2:3], scenes()[:2], scenes()[2:]:
        assert_greedy(engine.run({"x": batch}).values(), batch, nms)
        assert engine.uses_cuda_graph


@pytest.mark.parametrize("threshold", [0.25, 0.001, 0.0])
def test_the_plugin_is_shown_best_classes_and_a_threshold_that_it_can_apply(threshold):
    rows = crowd(0)[None]
    graph = gs.Graph(inputs=[gs.Variable("scores", np.float32, [1, BOXES, CLASSES])], opset=19)
    found = Predictions(graph.inputs[0], (gs.Constant("boxes", rows[..., :4]),))
    suppress(Ops(graph, "nms"), found, [], Nms(score_threshold=threshold, plugin=True))
    (plugin,) = (node for node in graph.nodes if node.domain)
    applied, graph.outputs = plugin.attrs["score_threshold"], [plugin.inputs[1]]
    graph.outputs[0].dtype, scores = np.float32, rows[..., 4:] ** 20
    (shown,) = Session(tidy(graph))({"scores": scores}).values()
    assert applied > 0.007
    best, gain = scores == scores.max(2, keepdims=True), applied / max(threshold, 1e-30)
    assert_array_equal(shown, np.where(best, scores, -1) * np.float32(gain))
    assert_array_equal(shown >= applied, best & (scores > max(threshold, 1e-30)))
