"""Darknet's .cfg and .weights."""

import hashlib
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from builder.errors import InputError
from builder.parsers.darknet_cfg import read_sections
from builder.parsers.darknet_layers import Network
from builder.parsers.darknet_weights import WeightReader
from tests.darknet_models import ACTIVATIONS, conv, write_darknet, yolo
from tests.support import (
    EVALUATION,
    UNCHECKED,
    build,
    coco_ap,
    runner,
    write_images,
    write_recipe,
)

WEIGHTS, CFG = Path("net.weights"), Path("net.cfg")
RAW = "precision=fp32", "head.format=raw", UNCHECKED
TINY = [
    conv(16, 3, stride=2),
    conv(16, 3, "mish"),
    ("route", {"layers": -1, "groups": 2, "group_id": 1}),
    conv(8, 3, "swish", groups=8),
    ("shortcut", {"from": -2, "activation": "linear"}),
    ("route", {"layers": "-1, 0"}),
    ("maxpool", {"size": 2, "stride": 2}),
    ("dropout", {"probability": 0.2}),
    conv(32, 5, stride=2),
    ("maxpool", {"size": 2, "stride": 1}),
    ("maxpool", {"size": 5, "stride": 1}),
    *yolo("2,3", scale_x_y=1.05),
    ("route", {"layers": -3}),
    ("upsample", {"stride": 2}),
    ("route", {"layers": "-1,6"}),
    *yolo("0,1"),
]
RARE = [
    conv(8, 3, "relu", pad=0, padding=1),
    conv(8, 3, dilation=2, groups=2),
    ("avgpool", {}),
    conv(8, 1, "logistic"),
    ("scale_channels", {"from": 1}),
    conv(8, 1, "logistic"),
    ("sam", {"from": -2}),
    ("shortcut", {"from": "0,1", "activation": "leaky"}),
    ("route", {"layers": "-1,0", "groups": 4, "group_id": 2}),
    conv(4, 3, stride=4),
    ("upsample", {"stride": 4}),
]


@pytest.fixture
def recipe():
    return write_recipe(model={"path": str(WEIGHTS)})


def resolved(built):
    return yaml.safe_load((built.directory / "config.yaml").read_text())


def assert_all_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("version", [(0, 1, 0), (0, 2, 5)])
def test_a_detector_computes_what_its_cfg_says(recipe, version):
    picture, heads = write_darknet(WEIGHTS, TINY, version=version)
    built = build(recipe, *RAW)
    assert_all_close(runner(built)(picture), heads)
    names = [spec.name for spec in built.manifest.tensors.outputs]
    assert names == ["012_convolutional", "017_convolutional"]


def test_a_network_without_a_head_ends_in_its_last_layer(recipe):
    picture, last = write_darknet(WEIGHTS, RARE, channels=1)
    built = build(recipe, "precision=fp32")
    assert_all_close(runner(built)(picture), last)
    assert built.manifest.tensors.inputs[0].image.color == "gray"


def test_the_head_and_the_resizing_come_from_the_cfg(recipe):
    write_darknet(WEIGHTS, TINY, letter_box=1)
    built = build(recipe, "precision=int8", write_images(), "validation.max_drop=1")
    head = resolved(built)["head"]
    assert (head["type"], head["classes"]) == ("yolov4", 2)
    levels = [(level["stride"], level["scale_xy"], level["anchors"]) for level in head["levels"]]
    assert levels == [(8, 1.05, [[12, 14], [20, 24]]), (4, 1, [[4, 6], [8, 10]])]
    image = built.manifest.tensors.inputs[0].image
    assert (image.resize, image.pad) == ("letterbox", 128)
    assert built.manifest.tensors.outputs[0].name == "num_detections"


def test_the_recipes_keys_win(recipe):
    write_darknet(WEIGHTS, TINY, letter_box=1)
    built = build(recipe, "head.classes=[cat,dog]", "inputs.0.image.resize=stretch")
    assert resolved(built)["head"]["classes"] == ["cat", "dog"]
    assert built.manifest.tensors.inputs[0].image.resize == "stretch"


@pytest.mark.parametrize("activation", ["logistic", "linear"])
def test_new_coords_pass_through_one_sigmoid(recipe, activation):
    layers = [conv(8, 3, stride=2), *yolo("0,1", activation, new_coords=1, scale_x_y=2)]
    picture, (raw,) = write_darknet(WEIGHTS, layers)
    values = (raw if activation == "logistic" else ACTIVATIONS["logistic"](raw))[0, :7, 0, 0]
    boxes, scores = runner(build(recipe, "precision=fp32", "head.format=boxes"))(picture)
    centre, size = (2 * values[:2] - 0.5) * 2, (2 * values[2:4]) ** 2 * [4, 6]
    assert_allclose(boxes[0, 0], [*(centre - size / 2), *(centre + size / 2)], atol=1e-4)
    assert_allclose(scores[0, 0], values[4] * values[5:], atol=1e-5)


def test_the_recipe_may_change_the_size_and_the_batch(cli, recipe):
    picture, heads = write_darknet(WEIGHTS, TINY, size=64)
    run = runner(build(recipe, *RAW, "inputs.0.shape=[[1,2,2],3,[32,64,96],[32,64,64]]"))
    assert_all_close(run(picture.repeat(2, 0)), [head.repeat(2, 0) for head in heads])
    assert cli(recipe, "inputs.0.shape=[1,3,36,32]").refused("36", "stride, 8", "Use 40")


def test_a_cfg_as_editors_save_it_gives_the_same_engine(recipe):
    write_darknet(WEIGHTS, TINY)
    clean = build(recipe).directory
    text = CFG.read_text().replace("=", " =\t").replace("[convolutional]", " [conv] # block")
    text = "; a note\n" + text.replace("classes =\t2", "classes = 2 # pets\nclasses=80")
    text = text.replace("20,24", "20,24,").replace("\n", "  \r\n")
    CFG.write_bytes(b"\xef\xbb\xbf" + text.encode() + "# 网络".encode("gbk"))
    assert build(recipe).directory == clean


@pytest.mark.parametrize("change", [-4000, -4, -1, 4])
def test_weights_of_the_wrong_length_are_refused(cli, recipe, change):
    write_darknet(WEIGHTS, TINY)
    content = WEIGHTS.read_bytes()
    size = len(content) + change
    WEIGHTS.write_bytes(content.ljust(size)[:size])
    assert cli(recipe).refused(f"has {size:,} bytes", f"describes {len(content):,}", "model.config")


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_other_files_are_not_taken_for_weights(cli, recipe, content):
    write_darknet(WEIGHTS, TINY)
    WEIGHTS.write_bytes(content)
    assert cli(recipe).refused("does not start as Darknet weights do")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[dropout]", "[reorg]\n[conv]\nxnor=1", ["[reorg] (line", "xnor in", "Supported"]),
        ("=mish", "=mesh", ["line 14", "Did you mean 'mish'"]),
        ("classes=2", "classes=3", ["filters=16", "has 14"]),
        ("mask=2,3", "mask=2,9", ["2, 9", "4 pairs"]),
        ("layers=-3", "layers=40", ["layers=40", "13 layers"]),
        ("layers=-1,6", "layers=-1,0", ["different strides: 4, 2"]),
        ("from=-2", "from=0", ["channel counts: 8, 16"]),
        ("groups=8", "groups=3", ["groups=3", "8 input channels"]),
        ("group_id=1", "group_id=2", ["group 2 of 2"]),
        ("filters=32", "filters=many", ["filters=many", "numeric"]),
        ("filters=32", "filters=0", ["1 or more"]),
        ("filters=32\nsize=5", "filters=999999\nsize=999", ["2^32"]),
        ("width=32\n", "", ["[net] has no width"]),
        ("[net]", "<html>", ["line 1", "neither"]),
        pytest.param("[dropout]", "[dropout]\n" * 2000, ["2000 sections"], id="long"),
        pytest.param("[dropout]", "#" * 2**20, ["1 MiB"], id="large"),
    ],
)
def test_a_wrong_cfg_is_explained(cli, recipe, old, new, words):
    write_darknet(WEIGHTS, TINY)
    CFG.write_text(CFG.read_text().replace(old, new))
    assert cli(recipe).refused(*words)


def test_any_value_in_a_cfg_builds_or_is_refused_in_words(cli, recipe):
    write_darknet(WEIGHTS, TINY)
    text = CFG.read_text()
    values = st.sampled_from(["", "0", "-1", "1", "2", "3", "1.5", "1,1", "nan", "1e9", "1000000"])

    @settings(max_examples=60)
    @given(st.sampled_from(list(re.finditer("(?<==).*", text))), values)
    def check(place, value):
        CFG.write_text(text[: place.start()] + value + text[place.end() :])
        run = cli(recipe, *RAW)
        assert run.status == 0 or run.refused()

    check()


def test_the_cfg_is_found_beside_the_weights_or_where_the_recipe_says(cli, recipe):
    write_darknet(WEIGHTS, TINY)
    beside = build(recipe).directory
    CFG.rename("other.cfg")
    assert cli(recipe).refused("net.cfg", "model.config")
    assert build(recipe, "model.config=other.cfg").directory == beside


def test_both_files_are_fetched_once(cli, server):
    write_darknet(server.folder / WEIGHTS, TINY)
    digest = hashlib.sha256((server.folder / WEIGHTS).read_bytes()).hexdigest()
    model = {"path": "models/a.weights", "url": f"{server.url}/{WEIGHTS}", "sha256": digest}
    recipe = write_recipe(model=model | {"config": f"{server.url}/{CFG}"})
    assert cli(recipe, f"model.config={server.url}/absent.cfg").refused("404", "Put the cfg at")
    assert cli(recipe).directory == cli(recipe).directory
    assert server.requests == ["/net.weights", "/absent.cfg", "/net.cfg"]


@pytest.mark.parametrize(
    ("name", "outputs", "strides", "size"),  # the size is that of the published weights
    [
        ("yolov4", [139, 150, 161], [8, 16, 32], 257_717_640),
        ("yolov4-tiny", [30, 37], [32, 16], 24_251_276),
        ("yolov4-csp", [144, 159, 174], [8, 16, 32], None),
    ],
)
def test_published_cfgs_build(data, recipe, name, outputs, strides, size):
    shutil.copy(data / f"models/darknet-cfg-only/{name}.cfg", CFG)
    WEIGHTS.write_bytes(np.array([0, 2, 5, 0, 0], "<i4").tobytes())
    reader = WeightReader(WEIGHTS)
    Network(read_sections(CFG), reader)
    with pytest.raises(InputError) as refusal:
        reader.require_all_taken(CFG)
    needed = int(re.search(r"describes ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    assert size in (None, needed)
    with WEIGHTS.open("ab") as file:
        np.full(needed // 4 - 5, 0.001, "<f4").tofile(file)
    built = build(recipe, "head.format=raw", UNCHECKED)
    assert [int(spec.name[:3]) for spec in built.manifest.tensors.outputs] == outputs
    levels = resolved(built)["head"]["levels"]
    assert [level["stride"] for level in levels] == strides
    assert {level["new_coords"] for level in levels} == {name == "yolov4-csp"}


def test_yolo_fastest_reaches_the_reference_ap_with_no_head_in_the_recipe(data, recipe):
    path = f"model.path={data}/models/darknet/yolo-fastest-1.1.weights"
    built = build(recipe, path, "precision=fp32", *EVALUATION)
    images = data / "images/coco-val128"
    ap = coco_ap(runner(built), built, images, images / "instances.json")
    print(f"Yolo-Fastest from Darknet: AP {ap:.4f}")
    assert ap == pytest.approx(0.1679, abs=0.004)


def test_the_installed_recipe_takes_the_authors_files(data, server):
    for file in (data / "models/darknet").glob("yolo-fastest-1.1.*"):
        shutil.copy(file, server.folder)
    stem = f"{server.url}/yolo-fastest-1.1"
    built = build("recipe=yolo_fastest", f"model.url={stem}.weights", f"model.config={stem}.cfg")
    assert resolved(built)["model"]["sha256"].startswith("1c445c42")
    assert built.manifest.tensors.inputs[0].dtype == "uint8"


def test_yolov4_decodes_as_opencv_does(data, recipe):
    path = f"model.path={data}/models/darknet/yolov4-crowdhuman-narrow.weights"
    with np.load(data / "models/yolov4-crowdhuman-narrow.npz") as reference:
        pixels, rows = reference["pixels"].repeat(16, 2).repeat(16, 3), reference["rows"]
    run = runner(build(recipe, path, "precision=fp32", "head.format=boxes"))
    (boxes,), (scores,) = run(pixels / np.float32(255))
    assert_allclose((boxes[:, :2] + boxes[:, 2:]) / 1024, rows[:, :2], atol=0.002)
    assert_allclose((boxes[:, 2:] - boxes[:, :2]) / 512, rows[:, 2:4], atol=0.002)
    assert_allclose(scores, rows[:, 5:], atol=0.002)
