"""File locks that the kernel releases when their holder dies, so none is ever stuck."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from builder.progress import log


@contextmanager
def locked(path: Path, shared: bool = False, wait: bool = True, what: str = "") -> Iterator[None]:
    """Hold the lock. Without `wait`, raise BlockingIOError if someone else does."""
    descriptor = _acquire(path, fcntl.LOCK_SH if shared else fcntl.LOCK_EX, wait, what)
    try:
        yield
    finally:
        if not shared:
            with suppress(OSError):
                path.unlink()
        os.close(descriptor)


def _acquire(path: Path, mode: int, wait: bool, what: str) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            try:
                fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                if not wait:
                    raise
                if what:
                    log.info("waiting for another process: %s", what)
                fcntl.flock(descriptor, mode)
            # The last holder may have removed the file, and a lock on that one excludes nobody.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)
