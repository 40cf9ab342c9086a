"""Kills, races, full disks and damage: never a wrong result, and never a stuck lock."""

import errno
import os
import random
import shutil
import signal
import threading
import time
from functools import partial
from pathlib import Path

import pytest

from builder.backend import cuda, gpus
from builder.jobs import build_job
from builder.manifest import read_manifest
from builder.pipeline import build as build_unpublished
from builder.recipe.compose import compose_jobs
from builder.store.cache import Store
from builder.store.digests import hash_file
from tests.support import build, finish, start, write_convnet, write_images


@pytest.fixture
def words():
    return write_convnet(), write_images(), "precision=int8"


@pytest.fixture
def clean(words):
    return build(*words, "cache.dir=clean/cache", "output_dir=clean").manifest.files | {
        "config.yaml": None
    }


def assert_whole(clean):
    """Every directory that is visible holds the bytes of an undisturbed build."""
    directories = list(Path("outputs").glob("model/int8-*"))
    for directory in directories:
        recorded = read_manifest(directory).files
        assert {name: hash_file(directory / name) for name in clean} == recorded
        assert recorded | {"config.yaml": None} == clean
    return directories


def test_kills_at_fifty_random_moments(words, clean):
    started = time.monotonic()
    finish(start(*words, "cache.dir=timing/cache", "output_dir=timing"))
    duration, moments, kills = time.monotonic() - started, random.Random(0), 0
    while kills < 50:
        process = start(*words)
        time.sleep(moments.uniform(0.1, 1) * duration)
        process.kill()
        kills += finish(process).status == -signal.SIGKILL
        if assert_whole(clean):
            shutil.rmtree("outputs")
    assert finish(start(*words)).status == 0
    assert len(assert_whole(clean)) == 1
    assert not list(Path("outputs/model").glob(".*"))


def test_eight_processes_race_on_one_build(words, clean):
    runs = [finish(process) for process in [start(*words) for _ in range(8)]]
    assert {run.directory for run in runs} == {path.absolute() for path in assert_whole(clean)}
    for step in "parse", "observe", "compile":
        assert sum(run.err.count(f"  {step}: ") for run in runs) == 1


def test_different_builds_that_start_together_keep_apart(words):
    runs = [finish(process) for process in [start(*words, f"batch={n}") for n in (1, 2, 3)]]
    assert [read_manifest(run.directory).tensors.inputs[0].opt[0] for run in runs] == [1, 2, 3]


def test_ctrl_c_stops_cleanly_and_the_next_run_continues(words):
    # A test run in a shell's background would hand down its deafness to the signal.
    hear = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = start(*words, start_new_session=True, preexec_fn=hear)
    while "assemble" not in process.stderr.readline():
        assert process.poll() is None
    os.killpg(process.pid, signal.SIGINT)
    assert finish(process).refused("interrupted", status=130)
    assert not list(Path("outputs").rglob("*.partial-*"))
    assert list(build(*words).steps) == ["compile", "publish"]


@pytest.mark.parametrize("survived", [0, 1, 3])
def test_a_disk_that_fills_while_publishing(cli, words, clean, monkeypatch, survived):
    allowed, copy = iter(range(survived)), shutil.copyfile

    def copy_until_full(source, target):
        if next(allowed, None) is None:
            Path(target).write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        return copy(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", copy_until_full)
        run = cli(*words)
    assert run.status == 0 if survived == 3 else run.refused("No space", status=1)
    assert len(list(Path("outputs/model").glob("*int8*"))) == (2 if survived == 3 else 0)
    build(*words)
    assert assert_whole(clean)


def test_a_disk_that_fills_within_a_step(words, clean):
    def limit_files():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert finish(start(*words, preexec_fn=limit_files)).refused("too large", status=1)
    assert "parse" not in build(*words).steps
    assert assert_whole(clean)


def flip_a_bit(path):
    content = bytearray(path.read_bytes() or b"x")
    content[len(content) // 2] ^= 1
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("damage", [flip_a_bit, truncate, Path.unlink])
@pytest.mark.parametrize("pattern", ["steps/*/*/record.json", "steps/*/*/[!r]*", "digests/*"])
def test_damaged_cache_files_are_made_again(words, clean, damage, pattern):
    build(*words)
    for path in list(Path("outputs/.cache").glob(pattern)):
        damage(path)
    shutil.rmtree("outputs/model")
    build(*words)
    assert assert_whole(clean)


def test_edits_to_a_published_directory_are_repaired_from_an_unharmed_cache(words, clean):
    directory = build(*words).directory
    (directory / "notes.txt").write_text("mine")
    for name in "model.engine", "model.onnx", "calibration.json", "manifest.json":
        truncate(directory / name)
        assert list(build(*words).steps) == ["publish"]
        assert assert_whole(clean)
    assert (directory / "notes.txt").read_text() == "mine"


def entries():
    return {path.parent.name for path in Path("outputs/.cache").glob("steps/*/*")}


def test_gc_by_age_and_size_with_a_dry_run(cli, words, clean):
    build(*words)
    everything = entries()
    Path("outputs/.cache/steps/parse/notes.txt").write_text("mine")
    os.utime(next(Path("outputs/.cache/steps/observe").iterdir()), (0, 0))
    assert "observe" in cli("gc", "--dry-run").out
    assert entries() == everything
    cli("gc", "--max-age", "1d")
    assert entries() == everything - {"observe"}
    cli("gc", "--max-size", "0")
    assert [path.name for path in Path("outputs/.cache").rglob("*") if path.is_file()] == [
        "notes.txt"
    ]
    assert assert_whole(clean)
    assert "compile" not in build(*words).steps
    assert cli("gc", "--max-age", "soon").refused("30d")


def test_gc_leaves_entries_in_use(cli, words):
    (job,) = compose_jobs(list(words))
    with Store(Path("outputs/.cache")) as store:
        publication = build_unpublished(job, store)
        in_use = entries() - {"probe", "external_weights"}
        cli("gc", "--max-size", "0")
        assert entries() == in_use
        publication.publish()
    assert build_job(job).steps == {}


def test_jobs_spread_over_the_gpus_and_never_share_one(monkeypatch):
    model = cuda.Gpu("A", 86)
    monkeypatch.setattr(cuda, "visible_gpus", lambda: (model, cuda.Gpu("B", 89), model))
    monkeypatch.setattr(cuda, "uuid_of", lambda index: f"GPU-{index}")
    events = []

    def third_job():
        with gpus.claim_gpu(model):
            events.append("third started")

    with gpus.claim_gpu(model) as first, gpus.claim_gpu(model) as second:
        assert {first, second} == {"GPU-0", "GPU-2"}
        waiting = threading.Thread(target=third_job)
        waiting.start()
        waiting.join(0.2)
        events.append("others done")
    waiting.join()
    assert events == ["others done", "third started"]
