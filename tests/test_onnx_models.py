"""ONNX as it comes: each model must build, and its graph must still give the file's answers."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

from builder.parsers.standin import yolov4
from tests.support import (
    UNCHECKED,
    build,
    graph_of,
    noise,
    runner,
    write_convnet,
    write_model,
    write_recipe,
)

FP32 = "precision=fp32"


def assert_same_per_sample(built, *batches):
    original, rebuilt = runner("model.onnx"), runner(built)
    for x in batches:
        expected = np.concatenate([original(sample[None])[0] for sample in x])
        assert_allclose(rebuilt(x)[0], expected, atol=1e-4)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("opset", [7, 9, 10])
def test_old_resizing_keeps_its_rule(opset, mode):
    scales = np.array([1, 1, 3, 3], np.float32)
    node = {
        7: f'Upsample<mode="{mode}", scales=[1.0,1.0,3.0,3.0]>(x)',
        9: f'Upsample<mode="{mode}">(x, s)',
        10: f'Resize<mode="{mode}">(x, s)',
    }[opset]
    write_model(f"(float[1,2,4,4] x) => (float[1,2,12,12] y) {{ y = {node} }}", opset, s=scales)
    assert_same_per_sample(build(write_recipe(), FP32), noise(1, 2, 4, 4))


def test_old_softmax_still_spans_the_trailing_axes_at_another_batch():
    write_model("(float[1,3,4] x) => (float[1,3,4] y) { y = Softmax<axis=1>(x) }", 9)
    assert_same_per_sample(build(write_recipe(), FP32, "batch=3"), noise(3, 3, 4))


def test_fastmots_spelling_builds_at_batch_one():
    model = yolov4(classes=2, narrowing=16)
    onnx.save(model, "model.onnx")
    built = build("recipe=yolov4_crowdhuman", "model.path=model.onnx", FP32, "head.format=raw")
    assert [tensor.name for tensor in graph_of(built).input] == ["000_net"]
    assert [spec.opt for spec in built.manifest.tensors.outputs] == [
        (1, 21, n, n) for n in (64, 32, 16)
    ]
    assert built.manifest.checks.graph.drop < 1e-4


def test_external_data_is_read_and_hashed():
    recipe = write_convnet()
    x = noise(1, 3, 16, 16)
    expected = runner("model.onnx")(x)[0]
    onnx.save(
        onnx.load("model.onnx"),
        "model.onnx",
        save_as_external_data=True,
        location="w.bin",
        size_threshold=0,
    )
    first = build(recipe, FP32)
    assert_allclose(runner(first)(x)[0], expected, atol=1e-5)
    Path("w.bin").write_bytes((np.fromfile("w.bin", np.float32) * 2).tobytes())
    assert build(recipe, FP32).directory != first.directory


def test_missing_or_short_external_data_is_named(cli):
    recipe = write_convnet()
    onnx.save(onnx.load("model.onnx"), "model.onnx", save_as_external_data=True, location="w.bin")
    Path("w.bin").write_bytes(b"short")
    assert cli(recipe).refused("w.bin", "truncated")
    Path("w.bin").unlink()
    assert cli(recipe).refused("w.bin", "missing")


def test_several_inputs_with_awkward_names_and_a_cut():
    write_model(
        """(float[N,4] "in/a:0", int64[N] "in.b", float[N,4] unused) => (float[N,4] y) {
            e = Gather(table, "in.b")
            "net/sum:0" = Add("in/a:0", e)
            z = com.example.Mystery("net/sum:0", unused)
            y = Relu(z)
        }""",
        table=noise(5, 4),
    )
    built = build(write_recipe(outputs=["net/sum:0"]), "batch=[1,2,3]")
    a, b = noise(3, 4), np.array([4, 0, 2])
    assert_allclose(runner(built)(a, b)[0], a + noise(5, 4)[b], atol=1e-6)


def test_a_half_precision_export_gets_float32_inputs_and_outputs():
    weights = noise(4, 3, 1, 1).astype(np.float16)
    write_model("(float16[1,3,4,4] x) => (float16[1,4,4,4] y) { y = Conv(x, w) }", w=weights)
    x = noise(1, 3, 4, 4)
    (y,) = runner(build(write_recipe(), FP32))(x)
    assert_allclose(y, np.einsum("oc,bchw->bohw", weights[..., 0, 0], x), atol=1e-5)


def test_branches_that_read_outer_tensors_survive_fp16():
    write_model(
        """(float[1,4] x) => (float[1,4] y) {
            h = MatMul(x, w)
            total = ReduceSum<keepdims=0>(x)
            positive = Greater(total, zero)
            picked = If(positive) <
                then_branch = t () => (float[1,4] a) { a = Relu(h) },
                else_branch = e () => (float[1,4] b) { b = Neg(h) }>
            y = MatMul(picked, w)
        }""",
        w=noise(4, 4),
        zero=np.float32(0),
    )
    rebuilt = runner(build(write_recipe()))
    for x in abs(noise(1, 4)), -abs(noise(1, 4)):
        assert_allclose(rebuilt(x)[0], runner("model.onnx")(x)[0], atol=0.02)


BAKED = {
    "reshape": ("y = Reshape(x, s)", {"s": [1, 6, 4]}),
    "wildcard": ("y = Reshape(x, s)", {"s": [1, -1, 4]}),
    "merged heads": (
        "m = Reshape(x, s)\n t = Softmax(m)\n y = Reshape(t, u)",
        {"s": [2, 3, 4], "u": [1, 24]},
    ),
    "sequence first": (
        "t = Transpose<perm=[1,0,2,3]>(x)\n f = Reshape(t, s)\n"
        "g = Reshape(f, u)\n y = Transpose<perm=[1,0,2]>(g)",
        {"s": [2, 12], "u": [2, 1, 12]},
    ),
    "resize": ('y = Resize(x, "", "", s)', {"s": [1, 2, 6, 8]}),
    "class token": ("y = Concat<axis=1>(token, x)", {"token": noise(1, 1, 3, 4)}),
    "slice": ("y = Slice(x, s, u)", {"s": [0, 1], "u": [1, 2]}),
}


@pytest.mark.parametrize("case", BAKED)
def test_a_baked_in_batch_is_repaired(case):
    nodes, weights = BAKED[case]
    write_model(f"(float[1,2,3,4] x) => (float[] y) {{ {nodes} }}", **weights)
    built = build(write_recipe(), FP32, "batch=[1,2,5]")
    assert_same_per_sample(built, *(noise(n, 2, 3, 4) for n in (1, 2, 5)))


@pytest.mark.parametrize("declared", [64, "N"])
def test_batch_64_with_a_split_and_constant_rows_builds_at_one(declared):
    write_model(
        f"""(float[{declared},8] x) => (float[] y) {{
            r = Reshape(x, s)
            a, b = Split<axis=1>(r)
            c = Add(a, rows)
            y = Mul(c, b)
        }}""",
        s=[64, 2, 4],
        rows=np.ones((64, 1, 4), np.float32),
    )
    x = noise(1, 8)
    assert_allclose(
        runner(build(write_recipe(), FP32))(x)[0], [(x[:, :4] + 1) * x[:, 4:]], atol=1e-6
    )


def test_a_batch_that_cannot_change_is_refused_by_node_and_builds_as_exported(cli):
    write_model("(float[4,8] x) => (float[4,8] y) { y = Add(x, rows) }", rows=noise(4, 8))
    assert cli(write_recipe()).refused("y_node", "batch=4")
    assert build("recipe=model", "batch=4").manifest.tensors.outputs[0].opt == (4, 8)


def test_a_graph_that_drops_samples_is_refused(cli):
    write_model("(float[1,8] x) => (float[8] y) { y = Gather(x, first) }", first=np.int64(0))
    assert cli(write_recipe(), "batch=2").refused("y_node", "drops")


def test_a_repair_that_would_mix_samples_is_refused(cli):
    write_model(
        """(float[1,4] x) => (float[] y) {
            t = Transpose(x)
            y = Reshape(t, s)
        }""",
        s=[2, 2],
    )
    assert cli(write_recipe(), "batch=2").refused("y_node", "mixes")


@pytest.mark.parametrize(
    ("side", "point"), [([8, 16, 16], "min"), ([16, 16, 32], "max"), (32, "[1, 3, 16, 32]")]
)
def test_a_shape_that_a_constant_does_not_fit_is_refused(cli, side, point):
    write_model("(float[1,3,16,16] x) => (float[] y) { y = Add(x, grid) }", grid=noise(16, 16))
    assert cli(write_recipe(inputs=[{"shape": [1, 3, 16, side]}])).refused("y_node", point)


def test_dynamic_height_and_width():
    built = build(write_convnet(inputs=[{"shape": [1, 3, [8, 16, 32], [8, 16, 48]]}]), FP32)
    assert built.manifest.tensors.outputs[0].max == (1, 8, 32, 48)
    assert runner(built)(noise(1, 3, 9, 40))[0].shape == (1, 8, 9, 40)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([], ["leaves open", "image ['N', 3, 'H', 'W']"]),
        ([{"name": "imgae", "shape": [1, 3, 8, 8]}], ["Did you mean 'image'"]),
        ([{"shape": [3, 8, 8]}], ["3 dimensions", "batch included"]),
        ([{"shape": [1, 4, 8, 8]}], ["y_node", "3 channels"]),
        ([{"shape": [1, 3, 1, 1]}], ["y_node", "smaller than the kernel"]),
    ],
)
def test_inputs_that_do_not_fit_are_refused(cli, inputs, words):
    write_model("(float[N,3,H,W] image) => (float[] y) { y = Conv(image, w) }", w=noise(2, 3, 3, 3))
    assert cli(write_recipe(inputs=inputs)).refused(*words)


def test_the_applications_buffer_can_differ_from_the_models():
    image = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}
    recipe = write_convnet(inputs=[{"shape": [1, 3, 16, 16], "image": image}])
    pixels = np.random.default_rng(0).integers(0, 256, (1, 16, 16, 3), np.uint8)
    normalized = np.float32((pixels / 255 - image["mean"]) / image["std"])
    (expected,) = runner("model.onnx")(normalized.transpose(0, 3, 1, 2))
    for override, fed in ("layout=nhwc", normalized), ("image.in_engine=true", pixels):
        assert_allclose(
            runner(build(recipe, FP32, f"inputs.0.{override}"))(fed)[0], expected, atol=1e-4
        )


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (b"", "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "Git LFS"),
        (b"<!DOCTYPE html><html>", "web page"),
        (None, "truncated"),
    ],
)
def test_a_file_that_is_no_model_is_named_as_such(cli, content, word):
    recipe = write_convnet()
    model = Path("model.onnx")
    model.write_bytes(model.read_bytes()[:500] if content is None else content)
    assert cli(recipe).refused("model.onnx", word)


def test_unknown_outputs_and_operators_are_named(cli):
    assert cli(write_convnet(outputs=["yy"])).refused("Did you mean 'y'")
    write_model("(float[1,4] x) => (float[1,4] y) { y = Mystery(x) }")
    assert cli(write_recipe()).refused("Mystery", "y_node")


def test_what_tensorrt_cannot_build_is_named_without_the_noise(cli):
    write_model("(float[1,2,2] x) => (float[1] y) { y = Det(x) }")
    run = cli(write_recipe(), UNCHECKED)
    assert run.refused("y_node", "Det")
    assert "CUDA driver" not in run.err
