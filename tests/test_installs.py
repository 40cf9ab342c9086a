"""Installs in fresh environments, used from outside the checkout. `make installs` runs these."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, Run, write_convnet

PYTHONS = os.environ.get("BUILDER_TEST_PYTHONS", "").split()
pytestmark = pytest.mark.skipif(not PYTHONS, reason="make installs runs it")


def run(*command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return Run(done.returncode, done.stdout, done.stderr)


def install_and_use(python, requirement):
    run(python, "-m", "venv", "environment")
    python = "environment/bin/python"
    run(python, "-m", "pip", "install", "-q", requirement)
    demo = run(python, "-m", "builder", "recipe=demo", "precision=int8", "backend=rtx").directory
    assert (demo / "model.engine").stat().st_size
    assert "<svg" in (demo / "report.html").read_text()
    sweep = "-m", write_convnet(name="mine"), "precision=fp32,fp16", "target=rtx_portable"
    built = run("environment/bin/builder", *sweep).out.splitlines()
    assert [Path(directory).parent.name for directory in built] == ["mine", "mine"]
    assert "recipe=NAME" in run("environment/bin/builder", "--help").out


@pytest.mark.parametrize("python", PYTHONS)
def test_a_wheel(python):
    run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", "dist", ROOT)
    install_and_use(python, next(Path("dist").glob("*.whl")))


def test_a_git_url():
    install_and_use(PYTHONS[0], f"git+{ROOT.as_uri()}")
