"""YOLOv5 checkpoints, torch.export files, and timm's and torchvision's models."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from builder.data.scenes import generate_scene
from builder.errors import InputError
from builder.locations import PACKAGE
from builder.parsers import pytorch
from builder.parsers.pytorch.yolov5_standin import seeded_model
from builder.sources import ModelSource, Standin
from builder.store.digests import SourceFile
from tests.support import (
    EVALUATION,
    UNCHECKED,
    build,
    coco_ap,
    noise,
    runner,
    write_images,
    write_recipe,
)

CHECKPOINT, EXPORT = Path("best.pt"), Path("model.pt2")
GRAPH = "models/model.json"
TOKENS = "input_ids", "token_type_ids", "attention_mask"


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def models(torch):
    from tests import pytorch_models

    return pytorch_models


@pytest.fixture
def recipe():
    return write_recipe(model={"path": str(CHECKPOINT)})


def head_of(built):
    return yaml.safe_load((built.directory / "config.yaml").read_text())["head"]


def write_pickle(content, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(CHECKPOINT, "w", compression) as archive:
        archive.writestr("archive/data.pkl", content)


@pytest.mark.parametrize(
    ("kind", "names", "key"),
    [("Model", ["cat", "dog"], "model"), ("DetectionModel", {1: "dog", 0: "cat"}, "ema")],
)
def test_a_checkpoint_computes_what_its_modules_do(torch, models, recipe, kind, names, key):
    model = models.detector(names, kind)
    models.save_checkpoint(CHECKPOINT, **{"model": "stale", key: model, "fitness": np.ones(1)})
    shape = "inputs.0.shape=[[1,2,2],3,[32,64,96],[32,64,96]]"
    built = build(recipe, shape, "precision=fp32", "head.format=raw")
    for x in noise(1, 3, 32, 96), noise(2, 3, 64, 40):
        expected = model.float()(torch.from_numpy(x))
        for ours, theirs in zip(runner(built)(x), expected, strict=True):
            assert_allclose(ours, theirs.detach(), atol=1e-5)
    head = head_of(built)
    assert (head["type"], head["classes"]) == ("yolov5", ["cat", "dog"])
    assert [level["anchors"] for level in head["levels"]] == models.ANCHORS
    assert built.manifest.tensors.inputs[0].image.resize == "letterbox"


def test_a_checkpoint_runs_no_code_and_needs_no_pytorch(models, recipe):
    models.save_checkpoint(CHECKPOINT, model=models.detector([]), note=models.Payload())
    program = (
        "import sys; from builder.cli.main import main; "
        f"sys.exit(main(['{recipe}']) or 'torch' in sys.modules)"
    )
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}
    run = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert run.returncode == 0, run.stderr
    assert b"num_detections" in run.stderr
    assert not models.MARKER.exists()
    pickle.loads(pickle.dumps(models.Payload()))
    assert models.MARKER.exists(), "the payload works"


def test_other_checkpoints_are_refused_with_what_they_hold(cli, models, recipe):
    models.save_checkpoint(CHECKPOINT, **models.detector([]).state_dict())
    assert cli(recipe).refused("only its weights", "torch.export.save")
    models.save_checkpoint(CHECKPOINT, model=models.detector([], "SegmentationModel"))
    assert cli(recipe).refused("models.yolo.SegmentationModel", "ONNX")
    model = models.detector([])
    model.model[2].m.extend([models.part("Attention"), models.part("Ghost")])
    models.save_checkpoint(CHECKPOINT, model=model)
    assert cli(recipe).refused("not supported: Attention, Ghost")
    model.model[2].m.append(model.model)
    models.save_checkpoint(CHECKPOINT, model=model)
    assert cli(recipe).refused("32 deep")


def test_files_that_are_not_checkpoints_are_refused(cli, recipe):
    CHECKPOINT.write_text("<html>")
    assert cli(recipe).refused("PyTorch 1.6 or later")
    write_pickle(b"\x80\x02)" + b"\x85" * 10**6 + b".")
    assert cli(recipe).refused("256 tuples")
    write_pickle(bytes(2**22 + 1))
    assert cli(recipe).refused("4 MiB")
    write_pickle(bytes(2**24), zipfile.ZIP_DEFLATED)
    assert cli(recipe).refused("16 times its size")
    write_pickle(b"cos\nmkdir\n(Vmarker\ntR.")
    assert cli(recipe).refused("os.mkdir")
    assert not Path("marker").exists()


def test_a_damaged_checkpoint_is_read_or_refused_in_words(models):
    models.save_checkpoint("whole.pt", model=models.detector(["cat", "dog"]))
    source = ModelSource("torch", (SourceFile(CHECKPOINT, ""),))
    refusals = []

    @settings(max_examples=100)
    @given(st.randoms(use_true_random=True))
    def check(random):
        def damage(content):
            place = random.randrange(len(content))
            return content[:place] + random.randbytes(1) + content[place + 1 :]

        shutil.copy("whole.pt", CHECKPOINT)
        models.edit_archive(CHECKPOINT, "data.pkl", damage)
        try:
            assert pytorch.parse(source, (), ()).outputs
        except InputError as error:
            refusals.append(str(error))

    check()
    assert refusals
    assert max(map(len, refusals)) < 600


def test_yolov5n_reaches_the_reference_ap_with_no_head_in_the_recipe(data, recipe):
    built = build(recipe, f"model.path={data}/models/yolov5n.pt", "precision=fp32", *EVALUATION)
    assert head_of(built)["classes"][:2] == ["person", "bicycle"]
    images = data / "images/coco-val128"
    ap = coco_ap(runner(built), built, images, images / "instances.json")
    print(f"YOLOv5n from its checkpoint: AP {ap:.4f}")
    assert ap == pytest.approx(0.3385, abs=0.004)


@pytest.mark.parametrize(("name", "millions"), [("yolov5n6", 3.2), ("yolov5m", 21.2)])
def test_a_standin_has_the_published_number_of_parameters(name, millions):
    def count(module):
        own = (np.size(module.attributes.get(key, ())) for key in ("weight", "bias"))
        return sum(own) + sum(map(count, module.children.values()))

    assert round(count(seeded_model(Standin(name, 80, 3))) / 1e6, 1) == millions


@pytest.mark.parametrize(
    ("name", "precision", "strides"),
    [("yolov5n6", "int8", [8, 16, 32, 64]), ("yolov5m", "fp16", [8, 16, 32])],
)
def test_a_standin_builds(name, precision, strides):
    small = "inputs.0.shape=[1,3,128,192]", "calibrator.samples=2"
    built = build(f"recipe={name}", "standin=true", f"precision={precision}", *small)
    assert [level["stride"] for level in head_of(built)["levels"]] == strides
    assert built.manifest.share_of_macs(precision) > 0.8
    picture = np.random.default_rng(0).integers(0, 256, (1, 128, 192, 3), np.uint8)
    assert all(np.isfinite(output).all() for output in runner(built)(picture))


@pytest.mark.parametrize("name", ["yolov5n6", "yolov5m"])
def test_a_standins_signal_neither_fades_nor_explodes(name):
    small = "inputs.0.shape=[1,3,384,384]", "head.format=raw", UNCHECKED
    run = runner(build(f"recipe={name}", "standin=true", "precision=fp32", *small))
    for level in run(generate_scene(0, 384, 384).pixels[None]):
        assert 0.1 < level.std((2, 3)).mean() < 10


def test_a_p6_model_takes_multiples_of_64(cli):
    run = cli("recipe=yolov5n6", "standin=true", "inputs.0.shape=[1,3,[64,96,128],64]")
    assert run.refused("side of 96", "stride, 64", "Use 128")


def tokens(batch, length, seed=0):
    random = np.random.default_rng(seed)
    ids, kinds, mask = (random.integers(0, top, (batch, length)) for top in (50, 2, 2))
    mask[:, 0] = 1
    return ids, kinds, mask


@pytest.fixture(scope="module")
def text_export(torch, models, tmp_path_factory):
    pytest.importorskip("onnxscript")
    path = tmp_path_factory.mktemp("export") / EXPORT
    arguments = dict(zip(TOKENS, map(torch.from_numpy, tokens(2, 8)), strict=True))
    varying = {name: dict.fromkeys((0, 1), torch.export.Dim.AUTO) for name in TOKENS}
    program = torch.export.export(
        models.TextModel().eval(),
        (),
        arguments | {"pooling": "first"},
        dynamic_shapes=varying | {"pooling": None},
    )
    torch.export.save(program, path)
    return path


@pytest.fixture
def text_recipe(text_export):
    shutil.copy(text_export, EXPORT)
    inputs = [{"name": name, "shape": [[1, 2, 4], [4, 8, 16]]} for name in TOKENS]
    return write_recipe(model={"path": str(EXPORT)}, inputs=inputs)


def test_an_exported_text_model_keeps_its_names_and_answers(torch, models, text_recipe):
    Path("tokens").mkdir()
    for seed in range(16):
        np.savez(f"tokens/{seed}.npz", **dict(zip(TOKENS, tokens(1, 8, seed), strict=True)))
    x = tokens(3, 11)
    expected = models.TextModel()(*map(torch.from_numpy, x), "first")
    for precision, tolerance in ("fp32", 1e-5), ("fp16", 0.01), ("int8", 0.1):
        built = build(text_recipe, f"precision={precision}", "calibrator.data=tokens")
        assert tuple(spec.name for spec in built.manifest.tensors.inputs) == TOKENS
        assert [spec.name for spec in built.manifest.tensors.outputs] == list(expected)
        for ours, theirs in zip(runner(built)(*x), expected.values(), strict=True):
            assert_allclose(ours, theirs.detach(), atol=tolerance)
    assert b"pytorch_models.py" not in (built.directory / "model.onnx").read_bytes()


def test_an_exports_samples_and_guards_are_never_evaluated(torch, models, text_recipe):
    def edit(content):
        guards = {"guards_code": ["__import__('os').mkdir('marker') is None"]}
        on_gpu = content.replace(b'"cpu", "index": null', b'"cuda", "index": 0')
        return json.dumps(json.loads(on_gpu) | guards)

    torch.save(((models.Payload(),), {}), "samples.pt")
    samples = Path("samples.pt").read_bytes()
    models.edit_archive(EXPORT, "data/sample_inputs/model.pt", lambda _: samples)
    models.edit_archive(EXPORT, "data/weights/model.pt", lambda _: samples)
    models.edit_archive(EXPORT, GRAPH, edit)
    assert (build(text_recipe).directory / "model.engine").is_file()
    assert not models.MARKER.exists()


@pytest.mark.parametrize(
    ("entry", "old", "new", "word"),
    [
        ("data/weights/model_weights_config.json", 'pickle": false', 'pickle": true', "pickle"),
        ("data/constants/model_constants_config.json", '"tensor_0', '"opaque_obj_0', "pickle"),
        (GRAPH, "Symbol(", "__import__('os').mkdir('marker') or Symbol(", "size expression"),
        (GRAPH, "integer=True)", "integer=Max('open(1)'))", "size expression"),
        (GRAPH, "torch.ops.aten.linear.default", "torch.os.mkdir", "operator"),
        (GRAPH, '"input_ids"', "\"x=__import__('os').mkdir('marker')\"", "name"),
    ],
)
def test_an_export_that_could_run_code_is_refused(cli, models, text_recipe, entry, old, new, word):
    for name in "weights/weight_0", "constants/opaque_obj_0":
        models.edit_archive(EXPORT, f"data/{name}", lambda _: pickle.dumps(models.Payload()))
    models.edit_archive(EXPORT, entry, lambda content: content.decode().replace(old, new))
    assert cli(text_recipe).refused(word, "could run code")
    assert not models.MARKER.exists()


@pytest.mark.parametrize("graph", ["{", "{}", pytest.param("[" * 10**5, id="deep")])
def test_a_damaged_export_is_refused(cli, models, text_recipe, graph):
    models.edit_archive(EXPORT, GRAPH, lambda _: graph)
    assert cli(text_recipe).refused("damaged")


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    assert cli("recipe=resnet18").refused("timm", "pip install '.[torch]'")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("resnet18", ["timm/NAME"]),
        ("timm/hf-hub:someone/model", ["timm/NAME"]),
        ("timm/resnet18.a1_in1", ["Did you mean 'resnet18.a1_in1k'"]),
        ("torchvision/resnet17", ["Did you mean 'resnet1"]),
        ("torchvision/resnet18.V9", ["resnet18.IMAGENET1K_V1"]),
    ],
)
def test_a_wrong_name_is_explained(cli, name, words):
    pytest.importorskip("timm")
    assert cli("recipe=resnet18", f"model.name={name}").refused(*words)


def test_a_torchvision_model_brings_its_preprocessing(cli, torch, monkeypatch, project):
    model = pytest.importorskip("torchvision").models.squeezenet1_1().eval()
    monkeypatch.setenv("TORCH_HOME", str(project / "torch"))
    named = "recipe=resnet18", "model.name=torchvision/squeezenet1_1", "precision=fp32"

    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr("torch.hub.download_url_to_file", offline)
    assert cli(*named).refused("Cannot download torchvision/squeezenet1_1: no route")
    with monkeypatch.context() as online:
        online.setattr(
            "torch.hub.download_url_to_file",
            lambda url, target, *_, **__: torch.save(model.state_dict(), target),
        )
        assert cli(*named, "inputs.0.shape=[1,3,4,4]").refused("cannot convert", "inputs")
    shutil.rmtree(project / "torch")
    named += ("inputs.0.shape=[[1,2,2],3,[64,96,128],96]",)
    built, x = build(*named), noise(2, 3, 80, 96)
    assert_allclose(runner(built)(x)[0], model(torch.from_numpy(x)).detach(), atol=1e-4)
    for key in "in_engine=false", "in_engine=true", "crop_fraction=1":
        image = build(*named, f"inputs.0.image.{key}", UNCHECKED).manifest.tensors.inputs[0].image
        assert (image.resize, image.mean) == ("crop", (0.485, 0.456, 0.406))
        assert image.in_engine == (key == "in_engine=true")
        assert image.crop_fraction == (1 if key == "crop_fraction=1" else 0.875)


def test_resnet18_comes_from_the_hub(torch):
    timm = pytest.importorskip("timm")
    try:
        model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    except Exception as error:
        pytest.skip(f"needs the model hub: {error}")
    built, x = build("recipe=resnet18", "batch=[1,2,2]", write_images()), noise(2, 3, 224, 224)
    assert_allclose(runner(built)(x)[0], model(torch.from_numpy(x)).detach(), atol=0.05)
    image = built.manifest.tensors.inputs[0].image
    assert (image.resize, image.interpolation, image.crop_fraction) == ("crop", "cubic", 0.95)
    assert image.std == (0.229, 0.224, 0.225)
