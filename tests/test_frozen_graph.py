"""Frozen TensorFlow graphs. All but the first test need the tensorflow extra."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import build, graph_of, noise, precisions, runner, write_recipe, write_tensors

MODEL = {"path": "model.pb"}


def test_a_missing_extra_is_named_with_its_install_command(cli, monkeypatch):
    monkeypatch.setattr("builder.parsers.frozen_graph.find_spec", lambda name: None)
    Path("model.pb").write_bytes(b"\n")
    assert cli(write_recipe(model=MODEL)).refused("pip install '.[tensorflow]'")


@pytest.fixture
def tf():
    tensorflow = pytest.importorskip("tensorflow").compat.v1
    pytest.importorskip("tf2onnx")
    with tensorflow.Graph().as_default():
        yield tensorflow


def freeze(tf, fetches=(), feeds=None):
    """Write the graph, and return TensorFlow's own answers."""
    Path("model.pb").write_bytes(tf.get_default_graph().as_graph_def().SerializeToString())
    with tf.Session() as session:
        return session.run(fetches, feeds)


def convolve(tf, x, filters, stride=1):
    kernel = noise(3, 3, x.shape[3], filters, seed=stride, scale=0.2)
    return tf.nn.bias_add(tf.nn.conv2d(x, kernel, stride, "SAME"), noise(filters, scale=0.1))


def classifier(tf, shape=(None, 12, 16, 3)):
    x = tf.placeholder(tf.float32, shape, "image")
    y = tf.nn.relu6(convolve(tf, x, 16, 2) * noise(16) + noise(16, seed=1))
    y = tf.nn.relu(convolve(tf, y, 32), "features")
    return x, tf.nn.softmax(tf.reduce_mean(y, [1, 2]) @ noise(32, 5, scale=0.3), name="scores")


@pytest.mark.parametrize(
    ("entry", "planar"),
    [
        ({}, False),
        ({"layout": "nchw"}, True),
        ({"name": "image:0", "shape": [1, 3, 12, 16]}, True),
        ({"shape": [1, 3, 12, 16], "layout": "nhwc"}, False),
    ],
    ids=str,
)
def test_a_classifier_gives_tensorflows_answer(tf, entry, planar):
    (x, y), pixels = classifier(tf), noise(3, 12, 16, 3)
    expected = freeze(tf, y, {x: pixels})
    built = build(write_recipe(model=MODEL, inputs=[entry]), "precision=fp32", "batch=[1,2,4]")
    assert [spec.name for spec in built.manifest.tensors.outputs] == ["scores"]
    (found,) = runner(built)(pixels.transpose(0, 3, 1, 2) if planar else pixels)
    assert_allclose(found, expected, atol=1e-5)
    operators = [node.op_type for node in graph_of(built).node]
    assert "Mul" not in operators
    assert operators[not planar :][:3] == ["Conv", "Clip", "Conv"]


def test_an_inner_output_keeps_tensorflows_layout_and_takes_int8(tf):
    classifier(tf, (None, None, None, 3))
    freeze(tf)
    recipe = write_recipe(model=MODEL, inputs=[{"shape": [1, 12, 16, 3]}], outputs=["features"])
    built = build(recipe, "precision=int8", write_tensors(12, 16, 3))
    assert built.manifest.tensors.outputs[0].opt == (1, 6, 8, 32)
    assert "int8" in precisions(built).values()


def detector(tf):
    """The outline of an Object Detection API export: resizing loop, network, decode and NMS."""
    pictures = tf.placeholder(tf.uint8, (None, None, None, 3), "image_tensor")
    with tf.name_scope("Preprocessor"):
        resized = tf.map_fn(lambda x: tf.image.resize(x, (32, 32)), tf.cast(pictures, tf.float32))
        x = tf.subtract(resized * (2 / 255), 1.0, name="sub")
    with tf.control_dependencies([tf.assert_greater(tf.shape(pictures)[1], 0)]):
        fine = tf.nn.relu6(convolve(tf, x, 8, 8))
    coarse = tf.nn.relu6(convolve(tf, fine, 8, 2))
    with tf.name_scope("BoxPredictor"):
        levels, batch = [(fine, 3), (coarse, 4)], tf.shape(x)[0]
        boxes = [tf.reshape(convolve(tf, y, 4 * n), [batch, -1, 1, 4]) for y, n in levels]
        logits = [tf.reshape(convolve(tf, y, 3 * n), [batch, -1, 3]) for y, n in levels]
    boxes, logits = tf.concat(boxes, 1, "concat"), tf.concat(logits, 1, "concat_1")
    with tf.name_scope("Postprocessor"):
        tf.image.non_max_suppression(boxes[0, :, 0], logits[0, :, 1], 10)
    return x, boxes, logits


def test_an_ssd_cut_at_its_predictions_gets_its_boxes_back(tf):
    (x, boxes, logits), pixels = detector(tf), noise(2, 32, 32, 3)
    boxes, logits = freeze(
        tf, (boxes, logits), {x: pixels, "image_tensor:0": np.ones((1, 1, 1, 3))}
    )
    recipe = write_recipe(
        model=MODEL,
        inputs=[{"name": "Preprocessor/sub", "shape": [1, 32, 32, 3]}],
        outputs=["concat", "concat_1"],
        head={
            "type": "ssd",
            "classes": 2,
            "priors": {"feature_maps": [4, 2], "aspect_ratios": [1, 2, 0.5]},
        },
    )
    options = recipe, "precision=fp32", "batch=[1,2,2]"
    corners, scores = runner(build(*options, "head.format=boxes"))(pixels)
    assert_allclose(scores, 1 / (1 + np.exp(-logits[..., 1:])), atol=1e-5)
    # The first prior is a tenth of the picture, in the middle of a cell of 8 pixels.
    y, x, height, width = boxes[:, 0, 0].T
    centres, halves = 4 + 0.32 * np.stack([x, y], 1), 1.6 * np.exp(np.stack([width, height], 1) / 5)
    assert_allclose(corners[:, 0], np.hstack([centres - halves, centres + halves]), atol=1e-4)
    count, _, best, _ = runner(build(*options))(pixels)
    assert count.min() > 0
    assert_allclose(best[:, 0], scores.max((1, 2)), atol=1e-6)


def test_an_uncut_ssd_is_refused_with_the_remedy(tf, cli):
    detector(tf)
    freeze(tf)
    recipe = write_recipe(model=MODEL)
    assert cli(recipe).refused("NonMaxSuppressionV3 (at 'Postprocessor/", "type: ssd", "concat_1")
    assert cli(recipe, "outputs=[concat,concat_1]").refused("unsupported", "Preprocessor/sub")


def test_operations_that_run_code_or_touch_files_are_refused_unrun(tf, cli):
    x = tf.placeholder(tf.float32, (1, 4), "x")
    with tf.control_dependencies([tf.write_file("written", "text")]):
        y = x + tf.strings.to_number(tf.read_file("numbers.txt"))
    tf.add(y, tf.py_func(lambda: np.float32(1), [], tf.float32, stateful=False), "y")
    freeze(tf)
    assert cli(write_recipe(model=MODEL)).refused("PyFuncStateless", "ReadFile")
    assert not Path("written").exists()


def test_mistakes_are_explained(tf, cli):
    x, _ = classifier(tf)
    tf.math.digamma(x, "odd")
    tf.add(x, tf.Variable(1.0), "trainable")
    freeze(tf)
    recipe = write_recipe(model=MODEL, outputs=["scores"])
    assert cli(recipe, "outputs=[score]").refused("Did you mean 'scores'")
    assert cli(recipe, "inputs.0.name=imag").refused("Did you mean 'image'")
    assert cli(recipe, "inputs.0.shape=[1,12,16,5]").refused("tf2onnx cannot convert")
    assert cli(recipe, "inputs.0.shape=[1,12,16]").refused("dimensions")
    assert cli(recipe, "outputs=[odd]").refused("unsupported operations: Digamma (at 'odd')")
    assert cli(recipe, "outputs=[trainable]").refused("not frozen")
    Path("model.pb").write_bytes(Path("model.pb").read_bytes()[:-2000])
    assert cli(recipe).refused("not a frozen TensorFlow graph", "truncated")
    Path("model.pb").rename("saved_model.pb")
    assert cli(recipe, "model.path=saved_model.pb").refused("SavedModel")
