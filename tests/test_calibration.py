"""Samples, and the files that stand in for them."""

import json
import shutil
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from builder.precision.calibration import read_calibration
from tests.support import (
    UNCHECKED,
    build,
    noise,
    precisions,
    shared_detector,
    write_convnet,
    write_images,
    write_model,
    write_recipe,
    write_tensors,
)

INT8, FILE = "precision=int8", "cache.calibration=ranges.json"


def stored():
    return json.loads(Path("ranges.json").read_text())


def test_changing_method_or_precision_costs_no_second_pass():
    words = write_convnet(), write_images(), UNCHECKED
    first = build(*words, INT8)
    others = [
        build(*words, INT8, f"calibrator.method={m}") for m in ("entropy", "percentile", "minmax")
    ]
    others.append(build(*words, "precision=fp8"))
    assert "observe" in first.steps
    assert all("choose" in built.steps and "observe" not in built.steps for built in others)


def test_names_order_batch_and_packaging_do_not_change_the_ranges():
    recipe = write_convnet()
    expected = (
        build(recipe, write_images(count=12), INT8).directory / "calibration.json"
    ).read_text()
    files = sorted(Path("images").iterdir())
    Path("nested/déjà vu").mkdir(parents=True)
    for index, file in enumerate(reversed(files)):
        shutil.copy(file, f"nested/déjà vu/{index}.PNG")
    Path("nested/notes.md").write_text("stray")
    Path("nested/._0.png").write_text("macOS")
    Path("list.txt").write_text("\r\n".join(map(str, reversed(files))), "utf-8-sig")
    shutil.make_archive("packed", "gztar", "images")
    for batch, source in enumerate(["nested", "list.txt", "packed.tar.gz", "images/*.png"], 3):
        words = f"calibrator.data={source}", f"batch={batch}", f"cache.dir=cache{batch}"
        assert (build(recipe, INT8, *words).directory / "calibration.json").read_text() == expected


@pytest.mark.parametrize(("count", "used"), [(1, 1), (4, 3), (9, 8), (16, 14), (300, 268)])
def test_one_in_eight_is_held_out_even_with_the_check_off(count, used):
    words = write_convnet(), write_tensors(3, 16, 16, count=count), "batch=8", INT8, UNCHECKED
    assert build(*words).manifest.calibration_samples == used


def test_held_out_samples_never_shape_a_range():
    write_model("(float[1,4] x) => (float[1,4] y) { y = MatMul(x, w) }", w=noise(4, 4))
    Path("tensors").mkdir()
    for value in 1, 2:
        np.save(f"tensors/{value}.npy", np.full(4, value, np.float32))
    built = build(write_recipe(), "calibrator.data=tensors", INT8, "validation.max_drop=1", FILE)
    seen = stored()["ranges"]["x"]
    # Calibrated on 1s, the check clips its 2s by half; calibrated on 2s, it sees no error.
    assert built.manifest.checks.graph.drop == pytest.approx({1: 0.5, 2: 0}[seen], abs=0.02)


def test_a_committed_file_builds_the_same_engine_elsewhere_with_no_data(project, monkeypatch):
    words = "recipe=demo", INT8, FILE, "validation.data=null", "validation.max_drop=0.03"
    first = build(*words)
    assert stored()["kept"]["fp16"]
    Path("elsewhere").mkdir()
    shutil.copy("ranges.json", "elsewhere")
    monkeypatch.chdir("elsewhere")
    second = build(*words, "calibrator.data=absent")
    assert "observe" not in second.steps
    assert second.directory.name == first.directory.name
    for name in "model.engine", "model.onnx", "calibration.json", "calibration.cache":
        assert second.manifest.files[name] == first.manifest.files[name]


@pytest.mark.parametrize("scale", [0.001, 300])
def test_with_no_data_generated_input_is_of_the_calibrated_size(scale):
    write_model("(float[1,16] x) => (float[1,16] y) { y = MatMul(x, w) }", w=noise(16, 16))
    first = build(write_recipe(), write_tensors(16, scale=scale), INT8, FILE)
    assert build("recipe=model", INT8, FILE).directory == first.directory


@pytest.mark.parametrize(
    ("gain", "override", "cause"),
    [
        (10, INT8, "weights"),
        (1, "inputs.0.image.divide=1", "preprocessing"),
        (1, "calibrator.method=minmax", "method"),
    ],
)
def test_a_stale_file_is_refused_without_data_and_remade_with_it(cli, gain, override, cause):
    build(write_convnet(), write_images(), INT8, FILE)
    before = stored()
    words = write_convnet(gain), INT8, FILE, override
    assert cli(*words).refused("ranges.json", "stale", cause)
    assert stored() == before
    build(*words, "calibrator.data=images")
    assert stored()["made_from"] != before["made_from"]


def test_a_replaced_image_remakes_the_file_and_another_precision_leaves_it():
    words = write_convnet(), write_images(), FILE
    build(*words, INT8)
    before = stored()
    build(*words, "precision=fp8")
    assert stored() == before
    write_images(count=1, size=(40, 40))
    build(*words, INT8)
    assert stored()["made_from"]["samples_sha256"] != before["made_from"]["samples_sha256"]


def test_our_tensorrt_cache_reads_back(cli):
    first = build(write_convnet(), write_images(), INT8, UNCHECKED)
    cache = first.directory / "calibration.cache"
    header, entry, *_ = cache.read_text().splitlines()
    ranges = read_calibration(first.directory / "calibration.json").ranges
    name, digits = entry.split(": ")
    assert header.startswith("TRT-")
    assert struct.unpack("!f", bytes.fromhex(digits))[0] == pytest.approx(ranges[name] / 127)
    assert "covers 3 of the 3" in cli("recipe=model", INT8, f"cache.calibration={cache}").err


def test_a_partial_foreign_cache_leaves_the_rest_in_fp16_and_is_never_rewritten():
    text = "TRT-8601-EntropyCalibration2\r\nx: 3c010204\r\n(Layer* 3) [Relu]_out: 3c010204\r\n"
    Path("old.cache").write_bytes(text.encode())
    built = build(write_convnet(), write_images(), INT8, "cache.calibration=old.cache")
    assert precisions(built) == {"a_node": "int8", "b_node": "fp16", "y_node": "fp16"}
    assert Path("old.cache").read_bytes() == text.encode()


@pytest.mark.parametrize(
    ("recipe", "name"), [("yolov5n", "yolov5n"), ("yolo_fastest", "yolo-fastest-1.1")]
)
def test_real_tensorrt_caches_cover_their_models(cli, data, recipe, name):
    cache = f"cache.calibration={data}/calibration/{name}.trt-8.5.3.cache"
    assert build(*shared_detector(data, recipe), INT8, cache).manifest.share_of_macs("int8") == 1


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (None, "does not exist"),
        ("TRT-8601-EntropyCalibration2\nx: zz", "Line 2"),
        ("TRT-8601-EntropyCalibration2\nx: 7fc00000", "nan"),
        ("TRT-8601-EntropyCalibration2\nother: 3c010204", "another model"),
        ('{"version": 1, "ranges": {"x": ', "neither JSON"),
        ('{"version": 9}', "version is 9"),
    ],
)
def test_an_unusable_file_is_named(cli, content, word):
    if content:
        Path("ranges.json").write_text(content)
    assert cli(write_convnet(), INT8, FILE).refused("ranges.json", word)


def test_a_sample_that_fails_midway_leaves_no_file(cli):
    words = write_convnet(), write_images(), INT8, FILE
    Path("images/broken.jpg").write_bytes(b"\xff\xd8\xff\xe0 not really")
    assert cli(*words).refused("broken.jpg", "corrupt")
    assert not Path("ranges.json").exists()
    assert not Path("outputs/model").exists()


@pytest.mark.parametrize(
    ("values", "word"),
    [
        (noise(2, 3, 16, 16), "one sample"),
        (np.full((3, 16, 16), np.nan), "finite"),
        (np.array([{}]), "plain numbers"),
    ],
)
def test_a_bad_tensor_is_named(cli, values, word):
    np.save("bad.npy", values)
    assert cli(write_convnet(), INT8, "calibrator.data=bad.npy").refused("bad.npy", word)


def test_an_empty_folder_and_undescribed_images_are_refused(cli):
    Path("empty").mkdir()
    assert cli(write_convnet(), INT8, "calibrator.data=empty").refused("no samples")
    assert cli(write_convnet(inputs=[]), INT8, write_images()).refused("inputs: [{image:")


def test_cuda_without_a_gpu_is_refused(cli):
    assert cli(write_convnet(), write_images(), INT8, "calibrator.device=cuda").refused("no GPU")


def test_an_archive_cannot_write_outside_its_folder_or_fill_the_disk(cli, project):
    words = write_convnet(), INT8
    with zipfile.ZipFile("escape.zip", "w") as archive:
        archive.writestr("../../../../../../escaped.png", b"x")
    assert cli(*words, "calibrator.data=escape.zip").refused("outside")
    with tarfile.open("link.tar", "w") as archive:
        link = tarfile.TarInfo("out")
        link.type, link.linkname = tarfile.SYMTYPE, str(project)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("out/escaped.png"))
    assert cli(*words, "calibrator.data=link.tar").status == 2
    assert not Path("escaped.png").exists()
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros.png", bytes(2**28 + 1))
    assert cli(*words, "calibrator.data=bomb.zip").refused("limits")


@pytest.mark.gpu
def test_the_gpu_sees_the_same_ranges_as_the_cpu():
    ranges = {}
    for device in "cpu", "cuda":
        built = build("recipe=demo", "precision=fp8", f"calibrator.device={device}", UNCHECKED)
        assert "observe" in built.steps
        ranges[device] = read_calibration(built.directory / "calibration.json").ranges
    assert ranges["cuda"] == pytest.approx(ranges["cpu"], rel=0.01)
