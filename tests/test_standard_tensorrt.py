"""Standard TensorRT on a GPU. Each build times kernels for a minute or more."""

import shutil
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose

from builder.runtime import Engine, Predictor
from tests.support import (
    DEMO,
    EVALUATION,
    UNCHECKED,
    build,
    coco_ap,
    finish,
    noise,
    runner,
    start,
    write_convnet,
)

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not find_spec("tensorrt"), reason="needs TensorRT"),
]


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_the_demo_runs_and_rebuilds_from_its_timing_cache(precision):
    gpuarray = pytest.importorskip("pycuda.gpuarray")
    pytest.importorskip("pycuda.autoprimaryctx")
    words = (
        "recipe=demo",
        f"precision={precision}",
        "nms.plugin=true",
        "cache.timing=timing.cache",
        *EVALUATION,
    )
    built = build(*words)
    manifest, predictor = built.manifest, Predictor(built.directory)
    print(precision, built.steps, manifest.engine_layers, manifest.checks.engine, manifest.latency)
    assert (manifest.toolchain.backend, manifest.plugins) == ("tensorrt", ("EfficientNMS_TRT",))
    assert manifest.engine_layers[precision] >= 15
    assert not manifest.checks.engine.failed

    def through_pycuda(pixels):
        return predictor({"images": gpuarray.to_gpu(pixels)}).values()

    ap = coco_ap(through_pycuda, built, DEMO / "validation", DEMO / "labels.json")
    print("engine AP", ap, "simulated", manifest.checks.graph.scores)
    assert ap == pytest.approx(manifest.checks.graph.scores["built AP"], abs=0.01)
    shutil.rmtree("outputs")
    again = finish(start(*words, UNCHECKED))
    print(again.err)
    assert again.directory == built.directory
    assert "warning" not in again.err


def test_an_int8_chw4_input_and_two_profiles():
    io = [
        {"name": "x", "dtype": "int8", "format": "chw4", "range": 2.54},
        {"name": "y", "dtype": "float16"},
    ]
    built = build(
        write_convnet(engine={"io": io, "profiles": [{"batch": 1}, {"batch": [2, 2, 4]}]})
    )
    engine = Engine.load(built.directory)
    for batch in 1, 3, 1:
        x = np.rint(noise(batch, 3, 16, 16) * 20) * np.float32(0.02)
        assert_allclose(engine.run({"x": x})["y"][-1:], runner("model.onnx")(x[-1:])[0], atol=0.03)
