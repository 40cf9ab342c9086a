"""Files and folders that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL = ".partial-"


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """An unused name on the target's file system. Whatever is left under it is removed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.name}{PARTIAL}{os.urandom(6).hex()}")
    try:
        yield scratch
    finally:
        remove(scratch)


def remove_leftovers(target: Path) -> None:
    """Remove what killed processes left beside `target`. Call it holding the target's lock."""
    if target.parent.is_dir():
        for path in target.parent.iterdir():
            if path.name.startswith(f".{target.name}{PARTIAL}"):
                remove(path)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def write_atomically(target: Path, content: str | bytes | Path, sync: bool = True) -> None:
    """Write text or bytes, or copy a file. Never a link: edits must not reach the original."""
    with scratch_beside(target) as scratch:
        if isinstance(content, Path):
            shutil.copyfile(content, scratch)
        elif isinstance(content, bytes):
            scratch.write_bytes(content)
        else:
            scratch.write_text(content, encoding="utf-8", errors="backslashreplace")
        if sync:
            with scratch.open("rb") as file:
                os.fsync(file.fileno())
        scratch.replace(target)
