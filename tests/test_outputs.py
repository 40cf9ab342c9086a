import hashlib
import json
import os
import shutil
import signal
from pathlib import Path

import onnx
import pytest

from builder.backend import toolchain
from builder.backend.child import in_child
from builder.backend.cuda import Gpu
from builder.errors import BuildError
from builder.manifest import read_manifest
from tests.support import (
    UNCHECKED,
    build,
    finish,
    noise,
    precisions,
    runner,
    start,
    write_convnet,
    write_images,
)

FILES = {"model.engine", "model.onnx", "config.yaml", "manifest.json", "build.log", "report.html"}


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "int8"])
def test_the_demo_builds_a_real_engine(precision):
    run = finish(start("recipe=demo", f"precision={precision}"))
    directory = run.directory
    manifest = read_manifest(directory)
    assert directory == Path.cwd() / "outputs/demo" / f"{precision}-rtx-{manifest.key}"
    calibration = {"calibration.json", "calibration.cache"} if precision == "int8" else set()
    assert {path.name for path in directory.iterdir()} == FILES | calibration
    assert (directory / "model.engine").read_bytes()[1:4] == b"trt"
    onnx.checker.check_model(directory / "model.onnx", full_check=True)
    for name, digest in manifest.files.items():
        assert hashlib.sha256((directory / name).read_bytes()).hexdigest() == digest
    assert manifest.share_of_macs(precision) > 0.8
    assert manifest.checks.graph.scores["built AP"] > 0.9
    assert "tensorrt_rtx" in run.err
    assert "not run: no GPU" in run.err
    assert [path.name for path in Path.cwd().iterdir()] == ["outputs"]


def test_tf32_and_fp32_are_different_engines_of_one_graph():
    fp32, tf32 = (build(write_convnet(), f"precision={p}").manifest.files for p in ("fp32", "tf32"))
    assert fp32["model.onnx"] == tf32["model.onnx"]
    assert fp32["model.engine"] != tf32["model.engine"]


def test_int8_is_explicit_with_the_rest_in_fp16_and_float32_at_the_ends():
    built = build(
        write_convnet(layers={"fp16": ["y_node"]}), write_images(), "precision=int8", UNCHECKED
    )
    assert precisions(built) == {"a_node": "int8", "b_node": "int8", "y_node": "fp16"}
    x = abs(noise(1, 3, 16, 16, scale=0.2))
    (found,), (expected,) = runner(built)(x), runner("model.onnx")(x)
    assert found.dtype == "float32"
    assert 0 < abs(found - expected).max() < 0.05 * abs(expected).max()


def test_int8_never_calibrates_on_noise(cli):
    assert cli(write_convnet(), "precision=int8").refused("calibrator.data")
    assert cli("recipe=model", "precision=int8", "calibrator.data=absent").refused("absent")
    assert not Path("outputs/model").exists()


def test_an_unchanged_build_runs_no_step_and_imports_no_heavy_library(monkeypatch):
    words = write_convnet(), write_images(), "precision=int8"
    directory = build(*words).directory
    before = {path: path.stat().st_ctime_ns for path in directory.iterdir()}
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    run = finish(start(*words))
    assert run.directory == directory
    assert "up to date" in run.err
    imported = {line.rpartition("|")[2].strip() for line in run.err.splitlines()}
    assert "hydra" in imported
    assert not imported & {"numpy", "onnx", "tensorrt_rtx", "cv2", "rich", "requests"}
    assert {path: path.stat().st_ctime_ns for path in directory.iterdir()} == before


def test_config_yaml_is_a_recipe_for_the_same_directory():
    built = build("recipe=demo", r"head.classes=['no','1e3','\${x}']", "batch=[1,2,4]", UNCHECKED)
    assert built.manifest.head.classes == ("no", "1e3", "${x}")
    Path("recipes").mkdir()
    shutil.copy(built.directory / "config.yaml", "recipes/demo.yaml")
    assert build("recipe=demo").directory == built.directory


def test_a_check_that_is_asked_for_later_runs_and_is_recorded():
    first = build(write_convnet(), UNCHECKED)
    second = build("recipe=model")
    assert (first.directory, list(second.steps)) == (second.directory, ["check", "publish"])
    assert first.manifest.checks.graph is None
    assert not read_manifest(second.directory).checks.graph.failed


def test_names_stay_text_in_the_report():
    built = build("recipe=demo", "head.classes=['<script>x()</script>',b,c]", UNCHECKED)
    assert "<script>x()" not in (built.directory / "report.html").read_text()


def test_the_standin_is_full_size_says_what_it_is_and_fetches_nothing(cli, server):
    urls = f"model.url={server.url}/model", f"calibrator.data={server.url}/images.zip"
    run = cli(
        "recipe=yolov4_crowdhuman", "standin=true", "precision=int8", "calibrator.samples=2", *urls
    )
    assert "standin" in run.directory.name
    assert "stand-in" in run.err
    manifest = json.loads((run.directory / "manifest.json").read_text())
    assert manifest["standin"]
    assert len(manifest["layers"]) == 110
    assert 45e9 < sum(layer["macs"] for layer in manifest["layers"]) < 45.2e9
    assert server.requests == []


def test_a_crash_in_the_child_is_an_error_message():
    with pytest.raises(BuildError, match="SIGABRT"):
        in_child(Path("log"), None, os.abort)
    with pytest.raises(BuildError, match="out of memory"):
        in_child(Path("log"), None, signal.raise_signal, signal.SIGKILL)


def test_auto_refuses_a_gpu_that_cannot_load_the_engine_and_rtx_cross_builds(cli, monkeypatch):
    monkeypatch.setattr(toolchain, "visible_gpus", lambda: (Gpu("Tesla V100", 70),))
    assert cli(write_convnet()).refused("Tesla V100", "pip install tensorrt", "backend=rtx")
    assert "Tesla V100" in build("recipe=model", "backend=rtx").manifest.checks.engine_not_run
