from pathlib import Path

import pytest

from builder.recipe.compose import compose_jobs
from builder.recipe.files import all_recipes
from tests.support import write_recipe


def recipe_of(*overrides):
    (job,) = compose_jobs(list(overrides))
    return job.recipe


def write_text(text, name="mine.yaml", encoding="utf-8"):
    Path("recipes").mkdir(exist_ok=True)
    Path("recipes", name).write_bytes(text.encode(encoding))
    return f"recipe={Path(name).stem}"


def test_every_shipped_recipe_is_valid_and_says_where_its_model_is_from():
    for name, path in all_recipes().items():
        model = recipe_of(f"recipe={name}").model
        assert model.path or model.name
        assert path.read_text().startswith("# ")


def test_any_key_is_overridden_without_a_plus():
    recipe = recipe_of(
        write_recipe(),
        "nms.iou_threshold=0.6",
        "batch=[1,2,4]",
        "inputs.0.image.mean=[0.1,0.2,0.3]",
        "inputs.1.name=mask",
        "head.type=yolov5",
        "head.classes=3",
        "precision=INT8",
    )
    assert recipe.nms.iou_threshold == 0.6
    assert recipe.batch == (1, 2, 4)
    assert recipe.inputs[0].image.mean == (0.1, 0.2, 0.3)
    assert recipe.inputs[1].name == "mask"
    assert (recipe.head.type, recipe.head.classes, recipe.precision) == ("yolov5", 3, "int8")


@pytest.mark.parametrize(
    "text",
    ["données/模型.onnx", "a b/c (1).onnx", "x=1,y=2.onnx", "it's.onnx", "007", "1e5", "true"],
)
def test_text_needs_no_inner_quotes(text):
    assert recipe_of(write_recipe(), f"model.path={text}").model.path == text


def test_a_child_keeps_what_it_does_not_set_even_inside_inputs():
    child = write_recipe("child", defaults=["yolov5n"], inputs=[{"image": {"pad": 0}}])
    (entry,) = recipe_of(child).inputs
    assert (entry.shape, entry.image.resize, entry.image.pad) == ((1, 3, 640, 640), "letterbox", 0)


def test_a_local_recipe_hides_and_can_extend_the_shipped_one():
    recipe = recipe_of(write_recipe("demo", defaults=["demo"], precision="fp32"))
    assert (recipe.precision, recipe.head.type) == ("fp32", "yolov4")


def test_another_path_drops_the_inherited_url_and_hash():
    child = write_recipe("child", defaults=["yolov5n"], model={"path": "mine.onnx"})
    for recipe in recipe_of(child), recipe_of("recipe=yolov5n", "model.path=mine.onnx"):
        assert (recipe.model.url, recipe.model.sha256) == (None, None)
    kept = recipe_of("recipe=yolov5n", "model.path=mine.onnx", f"model.sha256={'1' * 64}")
    assert (kept.model.url, kept.model.sha256) == (None, "1" * 64)
    assert recipe_of("recipe=yolov5n", "calibrator.data=mine").calibrator.sha256 is None


def test_references_resolve():
    recipe = write_recipe(cache={"calibration": "ranges-${precision}.json"})
    assert recipe_of(recipe, "precision=fp8").cache.calibration == "ranges-fp8.json"


def test_a_sweep_is_the_product_of_its_values():
    jobs = compose_jobs(
        ["recipe=demo,yolov5n", "batch=1,[1,2,4]", "nms.max_detections=range(1,3)"], True
    )
    found = [(job.name, job.recipe.batch, job.recipe.nms.max_detections) for job in jobs]
    assert found == [(r, b, n) for r in ("demo", "yolov5n") for b in (1, (1, 2, 4)) for n in (1, 2)]


def test_glob_means_the_working_directorys_recipes():
    write_recipe("a")
    write_recipe("b.v2")
    assert [job.name for job in compose_jobs(["recipe=glob(*)"], True)] == ["a", "b.v2"]


def test_a_recipe_as_windows_saves_it():
    text = "model:\r\n  path: é.onnx\r\nprecision: FP16\r\nengine: {workspace: 4GB}\r\nnms:\r\n"
    recipe = recipe_of(write_text(text, "mine.yml", "utf-8-sig"))
    assert (recipe.model.path, recipe.precision) == ("é.onnx", "fp16")


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("recipe=dmeo", ["Did you mean 'demo'"]),
        ("precison=int8", ["Did you mean 'precision'"]),
        ("precision=int9", ["int9", "Did you mean 'int8'"]),
        ("precision=fp16,int8", ["-m"]),
        ("nms.iou=0.5", ["iou_threshold"]),
        ("nms.iou_threshold=2", ["from 0 to 1"]),
        ("nms.max_candidates=5000", ["3840"]),
        ("nms.max_detections=many", ["a whole number"]),
        ("batch=0", ["1 or more"]),
        ("batch=[4,2,1]", ["rising order"]),
        ("batch=[1,2", ["Cannot read"]),
        ("inputs.shape=[1]", ["inputs.0.shape"]),
        ("inputs.5.name=x", ["1 entries"]),
        ("inputs.0.image.std=0", ["above 0"]),
        ("engine.workspace=lots", ["4GiB"]),
        ("engine.workspace=4096", ["with its unit"]),
        ("head.levels.0.anchors=[1,2,3]", ["pairs"]),
        ("head.levels.0.anchors=[[90,90],[99,99]]", ["reversed"]),
        ("standin=true", ["model.architecture"]),
        ("model.sha256=abc", ["64 hexadecimal"]),
        ("int8", ["key=value"]),
    ],
)
def test_a_bad_override_is_refused_before_any_work(cli, override, words):
    assert cli("recipe=demo", override).refused(*words)
    assert not Path("outputs").exists()


BOMB = "a: &a [0,0,0,0,0,0,0,0]\n" + "".join(
    f"{new}: &{new} [{','.join([f'*{old}'] * 8)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("model: {_target_: os.system}", "_target_"),
        ("hydra: {callbacks: {}}", "hydra"),
        ("defaults: [{override /hydra/launcher: joblib}]", "only name other recipes"),
        ("model: {path: '${oc.env:HOME}'}", "resolver"),
        ("model: !!python/object/apply:os.getcwd []", "not a valid recipe"),
        ("model: {path: '${nowhere}'}", "nowhere"),
        ("model: {path: a, path: b}", "duplicate"),
        ("model: [", "line 1"),
        ("- a", "mapping"),
        ("", "model.path"),
        ("modle: {}", "Did you mean 'model'"),
        ("version: 2", "Upgrade"),
        ("defaults: [mine2]", "extends"),
        ("head: {classes: 2}\nmodel: {path: pkg://demo/demo.onnx}", "head.type"),
        (BOMB, "limits"),
        ("a: &a [*a]", "limits"),
        ("a: " + "[" * 500 + "]" * 500, "limits"),
    ],
)
def test_a_bad_file_is_refused(cli, text, word):
    assert cli(write_text(text)).refused(word)


def test_recipes_that_extend_each_other_are_refused(cli):
    write_recipe("a", defaults=["b"])
    assert cli(write_recipe("b", defaults=["a"])).refused("circle")


def test_a_broken_recipe_does_not_stop_another():
    write_text("model: [")
    assert recipe_of("recipe=demo").head.class_count() == 3
