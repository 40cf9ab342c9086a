import hashlib
import shutil
from pathlib import Path

import pytest

from tests.support import build, write_convnet, write_images


@pytest.fixture
def remote(server):
    write_convnet()
    shutil.move("model.onnx", server.folder)
    return hashlib.sha256((server.folder / "model.onnx").read_bytes()).hexdigest()


def test_an_absent_model_is_fetched_once_and_verified(server, remote):
    words = (
        "recipe=model",
        f"model.url={server.url}/model.onnx?id=1&export=download",
        f"model.sha256={remote}",
    )
    first = build(*words)
    Path("model.onnx").unlink()
    assert build(*words).directory == first.directory
    assert Path("model.onnx").exists()
    assert len(server.requests) == 1


def test_a_wrong_hash_is_refused_and_nothing_is_kept(cli, server, remote):
    words = "recipe=model", f"model.url={server.url}/model.onnx", f"model.sha256={'0' * 64}"
    assert cli(*words).refused(remote, "0" * 64)
    assert not Path("model.onnx").exists()
    shutil.copy(server.folder / "model.onnx", ".")
    assert cli(*words).refused(remote, "model.sha256=null")


@pytest.mark.parametrize(("name", "cause"), [("absent.onnx", "404"), ("", "web page")])
def test_a_failed_download_says_which_file_to_put_where(cli, server, remote, name, cause):
    run = cli("recipe=model", f"model.url={server.url}/{name}")
    assert run.refused(cause, server.url, str(Path("model.onnx").absolute()))


def test_credentials_reach_no_file_and_no_message(cli, server, remote):
    url = server.url.replace("//", "//me:hunter2@")
    assert "hunter2" not in cli("recipe=model", f"model.url={url}/absent?token=hunter2").err
    build("recipe=model", f"model.url={url}/model.onnx?token=hunter2")
    written = [path for path in Path("outputs").rglob("*") if path.is_file()]
    assert written
    assert not [path for path in written if b"hunter2" in path.read_bytes()]


def test_only_quantized_precisions_fetch_the_calibration_archive(cli, server):
    local = build(write_convnet(), write_images(), "precision=int8")
    shutil.make_archive(server.folder / "images", "zip", ".", "images")
    build("recipe=model", f"calibrator.data={server.url}/images.zip", "precision=fp16")
    assert server.requests == []
    fetched = build("recipe=model", f"calibrator.data={server.url}/images.zip", "precision=int8")
    assert fetched.directory == local.directory
    missing = cli("recipe=model", f"calibrator.data={server.url}/absent.zip", "precision=int8")
    assert missing.refused("404", "calibrator.data=")
