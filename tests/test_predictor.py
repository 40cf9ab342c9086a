import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from builder.backend.loading import LoadedPlan, Plan
from builder.data.images import fit, to_input
from builder.data.scenes import generate_scene
from builder.errors import InputError, LoadError
from builder.locations import PACKAGE
from builder.recipe.schema import Image
from builder.runtime import Predictor
from builder.runtime.results import Interpreter
from builder.tensors import Interface
from tests.support import DEMO, UNCHECKED, build, noise, overlap, runner, write_model, write_recipe

LETTERBOX = "inputs.0.image.resize=letterbox"


def wide_picture(seed):
    """A scene at three times the model's size, off-centre on a wider canvas, and its boxes."""
    scene = generate_scene(seed, 96, 96)
    pixels = cv2.resize(scene.pixels, None, fx=3, fy=3)
    canvas = cv2.copyMakeBorder(pixels, 0, 0, 96, 0, cv2.BORDER_CONSTANT, value=(60, 60, 60))
    return canvas, np.array(scene.boxes) * 3 + (96, 0, 96, 0)


def assert_found(answer, boxes):
    large = [box for box in boxes if box[2] - box[0] > 50]
    assert large
    assert all(max(overlap(box, found) for found in answer.boxes) > 0.8 for box in large)


def test_the_runtime_imports_neither_hydra_nor_onnx():
    code = "import sys, builder.runtime; print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", code], cwd=PACKAGE.parent, text=True
    ).split()
    assert "builder.runtime.predictor" in loaded
    assert not {"hydra", "omegaconf", "onnx", "torch"} & set(loaded)


@pytest.mark.parametrize("resize", ["stretch", "letterbox", "crop"])
@pytest.mark.parametrize("shape", [(90, 200), (200, 90)])
def test_a_box_maps_back_to_where_it_was(resize, shape):
    pixels, (row, column) = np.zeros((*shape, 3), np.uint8), np.divide(shape, 2).astype(int)
    pixels[row - 10 : row + 20, column - 20 : column + 10, 2] = 255
    fitted, placement = fit(pixels, Image(resize=resize, pad=0), (64, 96))
    rows, columns = np.nonzero(fitted[..., 0] > 127)
    box = np.float32([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])
    assert_allclose(
        placement.to_picture(box)[0], [column - 20, row - 10, column + 10, row + 20], atol=2
    )


@pytest.mark.parametrize("alone", [True, False])
@pytest.mark.parametrize("color", ["rgb", "bgr"])
@pytest.mark.parametrize("factor", [1, 2, 3, 5, 2.5])
@pytest.mark.parametrize("resized", [(640, 360), (362, 640), (2, 640)])
def test_fitting_in_place_equals_opencvs_linear_resize(resized, factor, color, alone):
    shape = int(resized[1] * factor), int(resized[0] * factor), 3
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    into = np.zeros((640, 640, 3), np.uint8)
    fit(pixels, Image(resize="letterbox", color=color), (640, 640), into=into, alone=alone)
    left, top = ((640 - side) // 2 for side in resized)
    wanted = cv2.resize(pixels, resized)[..., :: -1 if color == "rgb" else 1]
    wanted = np.pad(wanted, [(top, top), (left, left), (0, 0)], constant_values=114)
    assert_array_equal(into, wanted)


@pytest.mark.parametrize("alone", [True, False])
@pytest.mark.parametrize("steps", [(1, 3), (3, 1), (5, 3), (41, 7), (43, 3), (3, 2)])
@pytest.mark.parametrize("size", [(1, 1), (1, 6), (5, 1), (4, 6)])
def test_stretching_a_view_equals_opencvs_linear_resize(size, steps, alone):
    shape = size[0] * steps[1] + 2, size[1] * steps[0] + 2, 3
    whole = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    for pixels in whole[1:-1, 1:-1], whole[-2:0:-1, -2:0:-1, ::-1]:
        fitted, _ = fit(pixels, Image(resize="stretch", color="rgb"), size, alone=alone)
        assert_array_equal(fitted, cv2.resize(pixels, size[::-1])[..., ::-1])


def test_a_reused_buffer_keeps_nothing_of_the_last_picture():
    image, into, last = Image(resize="letterbox"), np.zeros((32, 32, 3), np.uint8), None
    for seed, shape in enumerate([(40, 90), (40, 90), (90, 40), (64, 64), (40, 90)]):
        pixels = generate_scene(seed, *shape).pixels
        _, last = fit(pixels, image, (32, 32), into=into, padded_for=last)
        assert_array_equal(into, fit(pixels, image, (32, 32))[0])


@pytest.mark.parametrize("form", ["detections", "boxes", "fastmot", "raw"])
def test_every_format_ends_in_detections_in_the_pictures_pixels(form):
    built = build("recipe=demo", UNCHECKED, LETTERBOX, f"head.format={form}")
    (spec,), (picture, boxes) = built.manifest.tensors.inputs, wide_picture(0)
    fitted, placement = fit(picture, spec.image, spec.image_size)
    names = [tensor.name for tensor in built.manifest.tensors.outputs]
    outputs = dict(zip(names, runner(built)(to_input(fitted, spec)[None]), strict=True))
    (answer,) = Interpreter(built.directory, built.manifest)(outputs, [placement])
    assert_found(answer, boxes)
    assert set(answer.names) <= {"disc", "square", "triangle"}


def test_an_engine_from_elsewhere_names_both_sides(cli):
    built = build("recipe=demo", UNCHECKED)
    path, version = built.directory / "manifest.json", built.manifest.toolchain.version
    path.write_text(path.read_text().replace(version, "1.2.3"))
    assert cli("bench", built.directory).refused(
        "TensorRT-RTX 1.2.3", f"has TensorRT-RTX {version}"
    )
    assert cli("infer", ".", DEMO / "validation").refused("no manifest.json")
    assert cli("infer", built.directory, "absent").refused("absent")


def test_an_empty_plan_is_named_as_such():
    Path("model.engine").touch()
    with pytest.raises(LoadError, match=r"model\.engine is empty"):
        LoadedPlan(Plan(Path("model.engine"), "tensorrt_rtx", Interface((), ())), None)


def test_an_engines_file_is_named_as_such_bare_or_framed(cli):
    bare = build("recipe=demo", UNCHECKED).directory / "model.engine"
    Path("framed.engine").write_bytes(b'\x0e\0\0\0{"stride": 32}' + bare.read_bytes())
    for path, words in (bare, "a TensorRT engine. "), ("framed.engine", "14 bytes of JSON"):
        assert cli("bench", path).refused(words, "directory")
        assert cli("init", path).refused(words, ".onnx")
        assert cli("recipe=demo", f"model.path={path}").refused(words, ".onnx")


@pytest.mark.gpu
def test_pictures_in_every_form_and_from_many_threads():
    built = build("recipe=demo", UNCHECKED, LETTERBOX, "batch=[1,2,4]")
    first, second = Predictor(built.directory), Predictor(built.directory, color="rgb")
    first.warmup()
    pictures, truths = zip(*map(wide_picture, (0, 2, 3, 4, 5, 6, 7)), strict=True)
    expected = [first(picture) for picture in pictures]
    assert_found(expected[0], truths[0])
    cv2.imwrite("picture.png", pictures[0])

    def assert_same(answers):
        for answer, wanted in zip(answers, expected, strict=True):
            assert_allclose(np.sort(answer.boxes, 0), np.sort(wanted.boxes, 0), atol=1)

    assert_array_equal(second("picture.png").boxes, expected[0].boxes)
    assert_same(first(np.stack(pictures)))
    assert_same(first.stream(iter(pictures)))
    assert_same(second([picture[..., ::-1] for picture in pictures]))
    with ThreadPoolExecutor(4) as pool:
        for answers in pool.map(lambda n: list(first.stream(pictures, 1 + n % 4)), range(8)):
            assert_same(answers)
    assert first(np.full((160, 20, 3), 114, np.uint8)).boxes.shape == (0, 4)  # nothing is left over
    assert first(np.full((90, 160, 3), 114, np.uint8)).boxes.shape == (0, 4)
    assert first.engine.uses_cuda_graph
    with pytest.raises(InputError, match="uint8"):
        first(noise(8, 8, 3))


@pytest.mark.gpu
@pytest.mark.parametrize("in_engine", [True, False])
def test_cuda_tensors_stay_on_the_gpu(in_engine):
    torch = pytest.importorskip("torch")
    built = build(
        "recipe=demo", UNCHECKED, LETTERBOX, f"inputs.0.image.in_engine={in_engine}", "batch=2"
    )
    predictor, (picture, boxes) = Predictor(built.directory, color="rgb"), wide_picture(0)
    assert_found(predictor(torch.from_numpy(picture[..., ::-1].copy()).cuda()), boxes)
    if in_engine:
        ready = np.stack([generate_scene(seed, 128, 128).pixels for seed in (0, 1)])
        tensor = torch.from_numpy(ready).cuda()
        for _ in range(2):
            assert_array_equal(predictor(tensor)[1].boxes, predictor(ready)[1].boxes)
        assert (tensor.data_ptr(),) in predictor.engine._graphs


@pytest.mark.gpu
def test_classes_and_named_tensors():
    nodes = "m = GlobalAveragePool(x)\n f = Flatten(m)\n y = Gemm(f, w)"
    write_model(
        f"(float[1,3,8,8] x) => (float[1,3] y) {{ {nodes} }}", w=np.eye(3, dtype=np.float32) * 9
    )
    predictor = Predictor(build(write_recipe(inputs=[{"image": {}}])).directory)
    answer = predictor(np.tile(np.uint8([255, 0, 0]), (20, 30, 1)))
    assert (answer.classes[0], answer.scores[0]) == (2, pytest.approx(1, abs=0.01))
    assert_allclose(predictor({"x": np.ones((1, 3, 8, 8), np.float32)})["y"], [[9, 9, 9]])


@pytest.mark.gpu
def test_auto_then_infer_and_bench(cli):
    directory = cli("recipe=demo", "precision=auto", "validation.samples=8").directory
    assert len(json.loads((directory / "manifest.json").read_text())["candidates"]) >= 2
    lines = cli("infer", directory, DEMO / "validation", "--draw", "drawn").out.splitlines()
    assert len(lines) == len(list(Path("drawn").iterdir())) == 64
    assert all(json.loads(line)["detections"] for line in lines)
    report = cli("bench", directory, "--runs", 20).out
    print(report)
    assert "p99" in report
    assert report.partition("slowest layers")[2].count(" ms") == 10
