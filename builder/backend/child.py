"""Running TensorRT in a process of its own, where a crash is only an error and Ctrl-C works."""

import ctypes
import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

from builder.backend.cuda import Gpu
from builder.backend.gpus import claim_gpu
from builder.errors import BuildError
from builder.locations import PACKAGE
from builder.progress import track

R = TypeVar("R")
_SET_PARENT_DEATH_SIGNAL = 1
# -I would also drop PYTHONPATH; this keeps only the working directory off the path.
_START = "import sys; sys.path[0] = sys.argv[1]; from builder.backend.child import serve; serve()"


def in_child(log: Path, gpu: Gpu | None, function: Callable[..., R], *arguments: Any) -> R:
    """Call `function` there, with a GPU of that model to itself. All it prints goes to `log`."""
    claim = claim_gpu(gpu) if gpu else nullcontext("")
    with claim as device, tempfile.TemporaryFile() as answer, log.open("ab") as output:
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": device}
        command = [sys.executable, "-c", _START, str(PACKAGE.parent), str(answer.fileno())]
        with subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            pass_fds=[answer.fileno()],
        ) as process:
            status = _wait(process, pickle.dumps((os.getpid(), function, arguments)), function)
        if status:
            raise BuildError(_explain_death(status, log))
        answer.seek(0)
        result = pickle.load(answer)
    if isinstance(result, BuildError | OSError):
        raise result
    return result


def _wait(process: subprocess.Popen, request: bytes | None, function: Callable[..., Any]) -> int:
    try:
        with track(function.__name__.strip("_").replace("_", " ")) as advance:
            while True:
                try:
                    process.communicate(request, timeout=1)
                    return process.returncode
                except subprocess.TimeoutExpired:
                    request = None
                    advance(0)
    finally:
        process.kill()


def _explain_death(status: int, log: Path) -> str:
    how = (
        f"was stopped by {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"
    )
    hint = " The machine may be out of memory." if status == -signal.SIGKILL else ""
    lines = log.read_text(errors="replace").strip().splitlines()[-3:]
    last = "".join(f"\n  {line:.300}" for line in lines)
    return f"TensorRT crashed: its process {how}.{hint}{' Its last words:' if lines else ''}{last}"


def serve() -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    parent, function, arguments = pickle.load(sys.stdin.buffer)
    if os.getppid() != parent:
        return
    try:
        result = function(*arguments)
    except (BuildError, OSError) as error:
        result = error
    with os.fdopen(int(sys.argv[2]), "wb") as answer:
        pickle.dump(result, answer)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # TensorRT's own teardown is slow, and some releases crash in it
