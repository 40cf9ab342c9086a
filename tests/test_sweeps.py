import csv
import json
import shutil
from pathlib import Path

import pytest

from tests.support import finish, start, write_convnet, write_images, write_recipe

SWEEP = "-m", "recipe=a,b", "precision=fp32,fp16,int8", "batch=1,8"


def summary():
    (path,) = Path("outputs/sweeps").glob("*/summary.json")
    return json.loads(path.read_text())


@pytest.fixture
def recipes():
    write_images()
    write_convnet(name="a", calibrator={"data": "images"})
    write_recipe("b", defaults=["a"], engine={"workspace": "1GiB"})


def times_run(step):
    logs = {path.resolve() for path in Path("outputs").glob("[ab]/*/build.log")}
    return sum(path.read_text().count(f"[builder] {step}:") for path in logs)


LAUNCHERS = {
    "here": [],
    "joblib": ["hydra/launcher=local", "hydra.launcher.n_jobs=3"],
    "submitit": ["hydra/launcher=submitit_local"],
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_sweep_shares_its_steps_and_ends_with_a_table(recipes, launcher):
    sweep = SWEEP if launcher != "submitit" else (*SWEEP[:2], "precision=fp16,int8")
    run = finish(start(*sweep, *LAUNCHERS[launcher]))
    assert run.status == 0, run.err
    rows = summary()
    assert run.out.splitlines() == [row["directory"] for row in rows]
    assert len(set(run.out.splitlines())) == (4 if launcher == "submitit" else 12)
    assert [times_run(step) for step in ("parse", "observe", "recover")] == [1, 1, 1]
    assert all(row["engine_bytes"] and row["status"] == "built" for row in rows)
    assert {path.name for path in Path().iterdir()} == {
        "images",
        "model.onnx",
        "outputs",
        "recipes",
    }
    assert not list(Path("outputs/.cache").glob("sweeps/*"))


def test_a_second_sweep_reuses_everything(cli, recipes):
    for status in "built", "reused":
        assert cli("-m", "recipe=glob(*)").status == 0
        assert [row["status"] for row in summary()] == [status] * 2


def test_an_invalid_recipe_stops_the_sweep_before_it_starts(cli, recipes):
    assert cli("-m", "recipe=a", "nms.iou_threshold=0.5,7").refused("iou_threshold")
    assert not Path("outputs").exists()


@pytest.mark.parametrize("launcher", ["here", "joblib"])
def test_failures_do_not_stop_the_others(recipes, launcher):
    Path("=broken.onnx").write_text("no model")
    run = finish(
        start(
            "-m", "recipe=a", "model.path=absent.onnx,model.onnx,=broken.onnx", *LAUNCHERS[launcher]
        )
    )
    assert (run.status, len(run.out.splitlines())) == (2, 1)
    assert "Traceback" not in run.err
    with next(Path("outputs/sweeps").glob("*/summary.csv")).open() as file:
        rows = list(csv.DictReader(file))
    assert [row["status"] for row in rows] == ["failed", "built", "failed"]
    assert "absent.onnx" in rows[0]["failure"]
    assert rows[2]["failure"].startswith("'=broken.onnx")


def test_an_unknown_launcher_is_refused(cli, recipes):
    assert cli("-m", "recipe=a", "hydra/launcher=slurn").refused("slurm")


@pytest.mark.skipif(not shutil.which("sbatch"), reason="needs Slurm")
def test_slurm(recipes):
    small = "hydra.launcher.cpus_per_task=1", "hydra.launcher.mem_gb=2"
    run = finish(start(*SWEEP[:2], "precision=fp16,int8", "hydra/launcher=slurm", *small))
    assert (run.status, len(run.out.splitlines())) == (0, 4), run.err
    assert times_run("observe") == 1
