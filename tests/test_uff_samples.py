"""UFF files from NVIDIA's converter, with their right answers. These need BUILDER_TEST_DATA."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from builder.quality.rows import RowJudge
from builder.runtime import Engine
from tests.support import (
    UNCHECKED,
    build,
    graph_of,
    precisions,
    runner,
    write_recipe,
    write_tensors,
)
from tests.uff_files import with_seeded_weights

SAMPLES = (
    "lenet_mlp lenet_cnn dehaze_batchstats allcnn_mnist conv1d_leaky mlp_leaky gen_spatial "
    "gen_deconv gen_channels_first gen_tensor_ops gen_donkey gen_plugins gen_ssd_tiny"
).split()
DUMPS = ["v1_coco", "v2_coco", "v1_egohands", "v1_thermal"]


def build_sample(data, name, *overrides):
    """The build, with images registered NCHW; what to feed it; and what it must give."""
    with np.load(data / f"uff/{name}.npz") as file:
        feeds, expected = (
            {key.removeprefix(side): file[key] for key in file if key.startswith(side)}
            for side in ("in:", "out:")
        )
    if name != "gen_channels_first":
        feeds = {k: v.transpose(0, 3, 1, 2).copy() if v.ndim == 4 else v for k, v in feeds.items()}
    inputs = [{"name": key, "shape": list(values.shape)} for key, values in feeds.items()]
    recipe = write_recipe(model={"path": f"{data}/uff/{name}.uff"}, inputs=inputs)
    return build(recipe, "precision=fp32", *overrides), feeds, expected


def assert_answers(found, expected, atol):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert found[name].shape == values.shape, name
        assert_allclose(found[name], values, atol=atol, rtol=1e-4, err_msg=name)


@pytest.mark.parametrize("name", SAMPLES)
def test_each_sample_builds_and_gives_its_right_answer(data, name):
    built, feeds, expected = build_sample(data, name)
    names = [spec.name for spec in built.manifest.tensors.outputs]
    assert_answers(dict(zip(names, runner(built)(*feeds.values()), strict=True)), expected, 1e-5)
    assert (built.directory / "model.engine").stat().st_size


@pytest.mark.gpu
@pytest.mark.parametrize("batch", ["null", "[1,2,4]"])
@pytest.mark.parametrize("name", ["gen_ssd_tiny", "lenet_cnn", "gen_donkey"])
def test_the_engine_gives_the_right_answer(data, name, batch):
    """On TensorRT-RTX 1.6, which ignores the TF32 flag, run it with NVIDIA_TF32_OVERRIDE=0."""
    built, feeds, expected = build_sample(data, name, f"batch={batch}")
    assert_answers(Engine.load(built.directory).run(feeds), expected, 1e-4)


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("attention_unsupported.uff", ["unsupported", "_MatrixBandPart (at '", "_BatchMatMulV2"]),
        ("input_is_output.uff", ["out_target is also its input"]),
        *((f"ssd_mobilenet_{dump}.pbtxt", ["without weights", "binary .uff"]) for dump in DUMPS),
    ],
)
def test_samples_without_an_answer_are_refused(cli, data, file, words):
    assert cli(write_recipe(parser="uff", model={"path": f"{data}/uff/{file}"})).refused(*words)


@pytest.mark.parametrize("dump", DUMPS)
def test_real_ssds_build_at_full_size_once_given_weights(data, dump):
    path = with_seeded_weights(data / f"uff/ssd_mobilenet_{dump}.pbtxt")
    outputs = "outputs=[MarkOutput_0,concat_priorbox]"
    built = build("recipe=ssd_mobilenet_v2_coco", f"model.path={path}", outputs, UNCHECKED)
    rows, count, priors = runner(built)(np.zeros((1, 3, 300, 300), np.float32))
    assert [spec.name for spec in built.manifest.tensors.outputs][:2] == ["NMS", "NMS_1"]
    assert (rows.shape, count.shape, priors.shape) == ((1, 1, 100, 7), (1,) * 4, (1, 2, 7668, 1))
    assert np.isfinite(rows).all()
    assert (rows[0, 0, :, 1] > 0).sum() == count.item() > 0
    if dump != "v1_egohands":
        assert_allclose(priors, np.load(data / "uff/ssd_priors_300.npz")["priors"], atol=1e-6)
    # One after each of the 12 predictions, and one within NMS's choice of candidates.
    nodes = [node for node in graph_of(built).node if "/suppress/" not in node.name]
    assert sum(node.op_type == "Transpose" for node in nodes) <= 13


@pytest.mark.parametrize(
    ("name", "divide", "right"),
    [("lenet_mlp", 255, 49), ("lenet_cnn", 255, 50), ("allcnn_mnist", 1, 44)],
)
def test_mnist_networks_keep_their_score_in_int8(data, name, divide, right):
    """In float, allcnn_mnist has 45 right: one of them a near tie, 0.32 against 0.27."""
    with np.load(data / "uff/mnist_digits.npz") as file:
        digits, labels = file["images"][:, None] / np.float32(divide), file["labels"]
    Path("digits").mkdir()
    for index, digit in enumerate(digits):
        np.save(f"digits/{index}.npy", digit)
    built = build(
        "recipe=lenet_mnist",
        f"model.path={data}/uff/{name}.uff",
        f"inputs.0.image.divide={divide}",
        "precision=int8",
        "calibrator.data=digits",
        "batch=[1,50,50]",
    )
    assert "int8" in precisions(built).values()
    assert (runner(built)(digits)[0].argmax(1) == labels).sum() >= right


def test_the_donkeycar_recipe_takes_its_names_from_the_metadata(data):
    built = build("recipe=donkeycar", f"model.path={data}/uff/gen_donkey.uff")
    tensors = built.manifest.tensors
    assert [(spec.name, spec.opt) for spec in tensors.inputs + tensors.outputs] == [
        ("img_in", (1, 3, 120, 160)),
        ("n_outputs0/BiasAdd", (1, 1)),
        ("n_outputs1/BiasAdd", (1, 1)),
    ]


def test_an_ssds_check_forgives_the_order_of_rows_but_not_their_loss(data):
    with np.load(data / "uff/gen_ssd_tiny.npz") as file:
        expected = {"NMS": file["out:NMS"][:1], "NMS_1": file["out:NMS_1"][:1]}
    judge, rows = RowJudge(), expected["NMS"]
    assert judge.drop(judge.compare(expected, {"NMS": rows[:, :, ::-1]})) == 0
    for wrong in rows * 0 - 1, rows[..., [0, 1, 2, 4, 3, 6, 5]]:
        assert judge.drop(judge.compare(expected, {"NMS": wrong})) > 0.2
    built, _, _ = build_sample(data, "gen_ssd_tiny", "precision=int8", write_tensors(3, 20, 20))
    assert built.manifest.checks.graph.task == "detection"
