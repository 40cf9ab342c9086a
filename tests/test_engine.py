"""Engines running on a GPU."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from builder.data.images import fit, to_input
from builder.errors import InputError
from builder.runtime import Engine
from tests.support import DEMO, build, noise, runner, write_convnet

pytestmark = pytest.mark.gpu


def test_a_dynamic_batch_is_right_at_min_opt_and_max():
    built = build("recipe=demo", "precision=fp32", "batch=[1,3,8]")
    engine, (spec,) = Engine.load(built.directory), built.manifest.tensors.inputs
    files = sorted((DEMO / "validation").iterdir())
    x = np.stack(
        [to_input(fit(cv2.imread(str(f)), spec.image, spec.image_size)[0], spec) for f in files]
    )
    for batch in x[:1], x[1:2], x[2:5], x[5:8], x[8:16], x[16:24], x[:1]:
        expected = runner(built)(batch)
        assert expected[0].min() > 0
        for found, wanted in zip(engine.run({spec.name: batch}).values(), expected, strict=True):
            assert_allclose(found, wanted, atol=0.01)
    assert engine.uses_cuda_graph


@pytest.mark.parametrize(
    "overrides",
    [
        ["head.format=detections", "batch=[1,2,4]"],
        ["head.format=boxes", "precision=bf16"],
        ["head.format=fastmot", "inputs.0.shape=[2,3,[64,128,256],[64,128,192]]"],
        ["head.format=raw", "batch=3", "inputs.0.image.in_engine=false"],
        [
            "engine.profiles=[{batch:1},{batch:[2,4,4]}]",
            "engine.io=[{name:detection_scores,dtype:float16}]",
        ],
        ["precision=fp8"],
    ],
    ids=" ".join,
)
def test_the_build_checks_the_engine_itself(overrides):
    built = build("recipe=demo", *overrides)
    assert not built.manifest.checks.engine.failed
    assert built.manifest.checks.engine.drop > 0
    assert built.manifest.latency.cuda_graph
    assert build("recipe=demo", *overrides).steps == {}


def test_wrong_inputs_are_refused_and_the_engine_still_works():
    engine = Engine.load(build(write_convnet(), "precision=fp32", "batch=[1,2,2]").directory)
    x = noise(2, 3, 16, 16)
    for feeds in {"z": x}, {"x": noise(3, 3, 16, 16)}, {"x": x[0]}, {"x": x.astype(np.uint8)}:
        with pytest.raises(InputError):
            engine.run(feeds)
    # TensorRT-RTX 1.6 convolves in TF32 even when that is turned off.
    assert_allclose(engine.run({"x": x})["y"][:1], runner("model.onnx")(x[:1])[0], atol=0.01)
