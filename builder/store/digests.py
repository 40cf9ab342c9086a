"""SHA-256 of values and of files, remembered for as long as a file is provably the same."""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from builder.store.atomic import write_atomically

# A write within one tick of the file system's clock leaves a file's times as they were.
_FINE_TICK_NS = 12_000_000
_COARSE_TICK_NS = 2_000_000_000


def digest_of(value: Any) -> str:
    return hash_text(json.dumps(value, sort_keys=True))


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def hash_file(path: Path | str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def signature(path: Path | str) -> tuple[int, ...]:
    """Changes with every write: unlike the modification time, ctime cannot be set back."""
    status = os.stat(path)  # noqa: PTH116
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class FileDigests:
    def __init__(self, folder: Path, remember: bool = True) -> None:
        self._folder = folder
        self._remember = remember

    def of_one(self, path: Path) -> str:
        return self.of([path])[0]

    def of(self, paths: Sequence[Path | str]) -> list[str]:
        if not paths:
            return []
        signatures = [signature(path) for path in paths]
        key = digest_of(signatures)
        memo = self._folder / key
        with suppress(OSError, ValueError):
            *remembered, seal = memo.read_text().split()
            if seal == digest_of([key, remembered]):
                return remembered
        settled = _wait_out_tick(max(entry[-1] for entry in signatures))
        digests = [hash_file(path) for path in paths]
        if self._remember and settled and signatures == [signature(path) for path in paths]:
            with suppress(OSError):  # only a saving is lost
                write_atomically(memo, "\n".join([*digests, digest_of([key, digests])]), sync=False)
        return digests


def _wait_out_tick(changed_ns: int) -> bool:
    """Whether any later write is now sure to get a later time."""
    tick = _FINE_TICK_NS if changed_ns % 1_000_000_000 else _COARSE_TICK_NS
    remaining = changed_ns + tick - time.time_ns()
    if remaining > _FINE_TICK_NS:
        return False
    time.sleep(max(remaining, 0) / 1e9)
    return True


@dataclass(frozen=True)
class SourceFile:
    """A file of the user's, known to a key by its content alone."""

    path: Path
    identity: str
