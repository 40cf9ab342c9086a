"""init, list, doctor, schema, help, and the Python API."""

import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import yaml

import builder
from builder.errors import InputError
from builder.locations import PACKAGE
from builder.recipe.compose import compose_jobs
from builder.recipe.files import all_recipes
from tests.support import DEMO, UNCHECKED, build, noise, write_convnet, write_model


def recipe(name, *overrides):
    return compose_jobs([f"recipe={name}", *overrides])[0].recipe


def test_init_gives_a_recipe_that_builds_and_never_overwrites_one(cli):
    write_convnet(name="other")
    Path("model.onnx").rename("my ${model}: é.onnx")
    assert cli("init", "my ${model}: é.onnx").out == "recipes/my_model_é.yaml\n"
    assert build("recipe=my_model_é").manifest.tensors.inputs[0].opt == (1, 3, 16, 16)
    assert cli("init", "my ${model}: é.onnx").refused("exists already")
    assert cli("init", "absent.onnx").refused("absent.onnx")


def test_init_marks_the_anchors_that_a_raw_head_does_not_hold(cli):
    assert "fill in each ???" in cli("init", DEMO / "demo.onnx", "--name", "mine").err
    assert cli("recipe=mine").refused("is still ???")
    anchors = "head.levels.0.anchors=[1,1,2,2]", "head.levels.1.anchors=[3,3,4,4]"
    head = build("recipe=mine", "head.classes=3", *anchors, UNCHECKED).manifest.head
    assert [level.stride for level in head.levels] == [8, 16]


def test_init_names_the_outputs_whose_shapes_it_cannot_work_out(cli):
    write_model("(float[1,n] x) => (float[] y) { y = Add(x, row) }", row=noise(1, 7))
    assert "# Outputs: y\n" in Path(cli("init", "model.onnx").out.strip()).read_text()


def test_init_takes_an_exports_class_names_and_marks_open_sizes(cli):
    model = write_model(
        """(float[N,3,H,W] images) => (float[] y) {
            c = Conv<strides=[640,640]>(images, w)
            y = Reshape(c, s)
        }""",
        w=noise(6 * 8400, 3, 1, 1),
        s=[0, 6, 8400],
    )
    onnx.helper.set_model_props(model, {"names": "{0: 'no', 1: 'a: b'}"})
    onnx.save(model, "model.onnx")
    cli("init", "model.onnx")
    assert cli("recipe=model").refused("inputs.0.shape.2 is still ???")
    head = recipe("model", "inputs.0.shape=[1,3,640,640]").head
    assert (head.type, head.classes) == ("yolov8", ("no", "a: b"))


@pytest.mark.parametrize(
    ("file", "kind", "levels"),
    [
        ("models/yolov5n.onnx", "yolov5", 0),
        ("models/yolov8n-dequantized.onnx", "yolov8", 0),
        ("models/yolov5n.pt", "yolov5", 3),
        ("models/darknet/yolo-fastest-1.1.weights", "yolov4", 2),
        ("uff/lenet_cnn.uff", None, 0),
        ("uff/gen_donkey.uff", None, 0),
    ],
)
def test_init_on_real_files(cli, data, file, kind, levels):
    assert cli("init", data / file, "--name", "mine").status == 0
    head = build("recipe=mine").manifest.head
    assert (head and (head.type, head.class_count(), len(head.levels))) == (
        kind and (kind, 80, levels)
    )


def test_init_translates_trtexec_and_names_what_it_cannot(cli):
    write_convnet(name="other")
    run = cli(
        "init",
        "--trtexec",
        "/usr/src/tensorrt/bin/trtexec --onnx model.onnx --explicitBatch "
        "--workspace=2048 --fp16 \\\n"
        "--minShapes=x:1x3x16x16 --optShapes=x:2x3x16x16 --maxShapes=\"'x':4x3x32x16\" "
        "--outputIOFormats=fp16:chw --layerPrecisions=y_node:fp32 --maxAuxStreams=0 "
        "--saveEngine=m.plan --warmUp=10",
    )
    assert "not carried over: --saveEngine=m.plan, --warmUp=10\n" in run.err
    manifest = build("recipe=model").manifest
    assert manifest.tensors.inputs[0].dimensions() == [(1, 2, 4), 3, (16, 16, 32), 16]
    assert (manifest.precision, manifest.tensors.outputs[0].dtype) == ("fp16", "float16")
    assert (manifest.options.workspace, manifest.options.aux_streams) == (2**31, 0)
    assert manifest.kept_in_float.fp32 == ("y_node",)


def test_init_translates_a_uff_command_without_its_file(cli):
    command = "--uff=a.uff --uffInput=in,3,224,224 --output=out --maxBatch=8 --int8 --calib=a.cache"
    cli("init", "--trtexec", f"{command} --useDLACore=1 --allowGPUFallback --tacticSources=+CUDNN")
    found = recipe("a")
    assert (found.inputs[0].shape, found.outputs, found.batch) == (
        (1, 3, 224, 224),
        ("out",),
        (1, 8, 8),
    )
    assert (found.precision, found.cache.calibration, found.engine.dla_core) == (
        "int8",
        "a.cache",
        1,
    )
    assert "cudnn" in found.engine.tactic_sources
    cli("init", "--trtexec", "trtexec --onnx=b.onnx --memPoolSize=workspace:1G")
    assert (recipe("b").precision, recipe("b").engine.workspace) == ("tf32", "1GiB")


def test_the_schema_takes_every_shipped_recipe_and_no_misspelling(cli):
    jsonschema = pytest.importorskip("jsonschema")
    schema = json.loads(cli("schema").out)
    for path in all_recipes().values():
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    for wrong in {"precision": "int9"}, {"nms": {"iou": 1}}:
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(wrong, schema)


def test_list_shows_recipes_and_their_builds(cli):
    directory = build(write_convnet()).directory
    lines = cli("list").out.splitlines()
    assert lines[0] == "model  (recipes/model.yaml)"
    assert directory.name in lines[1]
    assert "demo  (shipped)" in lines[2:]


def test_doctor_says_what_builds_and_leaves_nothing_behind(cli):
    report = cli("doctor").out
    assert "builds fp32, tf32, fp16, bf16" in report
    assert "runs none: no GPU is visible" in report
    assert "extra torch" in report
    assert not list(Path().iterdir())


def test_help_is_short_and_needs_no_hydra(cli):
    text = cli("--help").out
    assert "recipe=demo" in text
    assert len(text.splitlines()) < 40
    assert cli("doctr").refused("Did you mean 'doctor'")
    code = "import sys, builder.cli.main; assert 'hydra' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=PACKAGE.parent)


def test_the_api_takes_python_values_and_raises():
    built = builder.build(
        "demo",
        UNCHECKED,
        batch=[1, 2, 4],
        head={"classes": ["it's", "a,b", "${x}"]},
        inputs=[{"image": {"resize": "letterbox"}}],
        cache={"dir": Path("my cache")},
    )
    assert built.manifest.head.classes == ("it's", "a,b", "${x}")
    assert built.manifest.tensors.inputs[0].max[0] == 4
    assert built.engine.is_file()
    with pytest.raises(InputError, match="precision"):
        builder.build("demo", precison="int8")


HOST = """
import dataclasses, hydra, builder
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig

@dataclasses.dataclass
class Training:
    epochs: int = 1

ConfigStore.instance().store("config", Training)

@hydra.main(config_name="config", version_base=None)
def main(config):
    print(builder.build("demo", "validation.enabled=false").directory.name, config.epochs)
    print(HydraConfig.get().job.name, hydra.compose("config").epochs)

main()
"""


def test_the_api_inside_another_hydra_program(monkeypatch):
    Path("train.py").write_text(HOST)
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE.parent), prepend=":")
    lines = subprocess.check_output(
        [sys.executable, "train.py", "epochs=3"], text=True
    ).splitlines()
    assert lines[-2].startswith("fp16-rtx-")
    assert lines[-2].endswith(" 3")
    assert lines[-1] == "train 1"
