"""Sharing this machine's GPUs among builds."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from builder.backend import cuda
from builder.store.locks import locked


@contextmanager
def claim_gpu(model: cuda.Gpu) -> Iterator[str]:
    """The UUID of a GPU of that model, which no other build uses meanwhile: timings need that."""
    devices = [cuda.uuid_of(n) for n, gpu in enumerate(cuda.visible_gpus()) if gpu == model]
    folder = Path(tempfile.gettempdir()) / f"builder-gpus-{os.getuid()}"
    with ExitStack() as held:
        for device in devices:
            with suppress(BlockingIOError):
                held.enter_context(locked(folder / device, wait=False))
                break
        else:
            device = devices[os.getpid() % len(devices)]
            held.enter_context(locked(folder / device, what="a GPU"))
        yield device
