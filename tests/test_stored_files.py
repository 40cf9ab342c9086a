"""What users stored with a release opens, whole, in this one. Never edit the files in stored/."""

import json
import shutil

import pytest
import yaml

from builder.manifest import read_manifest
from builder.recipe.compose import compose_jobs
from builder.records import to_plain
from tests.support import ROOT, UNCHECKED, build

pytestmark = pytest.mark.parametrize(
    "folder", sorted(ROOT.glob("tests/stored/*")), ids=lambda folder: folder.name
)


def holds(whole, part):
    """A later release may add keys, with their defaults."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_a_recipe(folder):
    (job,) = compose_jobs([], file=folder / "config.yaml")
    assert holds(to_plain(job.recipe), yaml.safe_load((folder / "config.yaml").read_text()))


def test_a_manifest(folder):
    stored = json.loads((folder / "manifest.json").read_text())
    assert holds(to_plain(read_manifest(folder)), stored)


def test_a_calibration_file_builds_with_no_data(folder):
    path = shutil.copy(folder / "calibration.json", "ranges.json")
    words = "precision=int8", f"cache.calibration={path}", "calibrator.data=null", UNCHECKED
    published = build("recipe=demo", *words).directory / "calibration.json"
    stored = json.loads((folder / "calibration.json").read_text())
    assert holds(json.loads(published.read_text()), stored)
