"""The one mechanism that keys, caches and locks every step."""

import ctypes
import dataclasses
import gc
import inspect
import json
import os
import time
import typing
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from builder.progress import log
from builder.records import from_plain, to_plain
from builder.store.atomic import remove, remove_leftovers, scratch_beside, write_atomically
from builder.store.digests import FileDigests, SourceFile, digest_of
from builder.store.locks import locked
from builder.store.versions import code_versions

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
RECORD = "record.json"
_LONG_SECONDS = 0.5


@dataclass(frozen=True)
class Entry(Generic[R]):
    """A finished step: its files, and what it returned."""

    step: str
    folder: Path
    files: dict[str, str]  # name to SHA-256
    result: R

    @property
    def identity(self) -> dict[str, str]:
        """By content, so a step that reruns to the same result stops the rebuild there."""
        return {"from": self.step, "content": digest_of([self.files, to_plain(self.result)])}

    def file(self, name: str) -> SourceFile:
        return SourceFile(self.folder / name, self.files[name])

    def derive(self, function: Callable[[R], T]) -> T:
        """Compute from the result. In a plan, a step yet to run has none, and skips this."""
        return function(self.result)


def identity(value: Any) -> Any:
    """What a value contributes to a key. Files offer an `identity` that leaves out their path."""
    if hasattr(value, "identity"):
        return value.identity
    if dataclasses.is_dataclass(value):
        return {f.name: identity(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: identity(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [identity(item) for item in value]
    return value


def version_free(step: T) -> T:
    """Mark a step whose result no upgrade can change, so that none makes it run again."""
    step.version_free = True  # type: ignore[attr-defined]
    return step


def _sealed(inputs: Any, files: dict[str, str], result: Any) -> str:
    record = {"inputs": inputs, "files": files, "result": to_plain(result)}
    return json.dumps(record | {"seal": digest_of(record)}, indent=1)


def read_record(folder: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        record = json.loads((folder / RECORD).read_text())
        if record.pop("seal") == digest_of(record) and digest_of(record["inputs"]) == folder.name:
            return record
    return None


def _release_memory() -> None:
    """Graphs are full of reference cycles, and the C library keeps what is freed."""
    gc.collect()
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


def use_lock(root: Path, key: str) -> Path:
    """Held shared by every build that uses or makes an entry, and alone by whoever deletes it."""
    return root / "locks" / key


class Store(ExitStack):
    """The cache as one build sees it. Entries that it hands out stay until it is closed."""

    def __init__(self, root: Path, read_only: bool = False) -> None:
        super().__init__()
        self.root, self.read_only = root, read_only
        self.digests = FileDigests(root / "digests", remember=not read_only)
        self.seconds: dict[str, float] = {}  # of the steps that ran
        self._versions = code_versions(self.digests)

    def run(
        self, step: Callable[Concatenate[Path, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> Entry[R]:
        folder, inputs = self.locate(step, *args, **kwargs)
        self.enter_context(locked(use_lock(self.root, folder.name), shared=True))
        entry = self.open(step, folder)
        if entry is None:
            with locked(use_lock(self.root, f"{folder.name}.make"), what=step.__name__):
                entry = self.open(step, folder) or self._make(
                    step, folder, inputs, lambda scratch: step(scratch, *args, **kwargs)
                )
        with suppress(OSError):  # the time of last use, for gc
            os.utime(folder)
        return entry

    def recall(
        self, step: Callable[Concatenate[Path, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """The result of a step that is no part of the build, only slow to look up."""
        folder, inputs = self.locate(step, *args, **kwargs)
        if entry := self.open(step, folder):
            return entry.result
        result = step(folder, *args, **kwargs)
        if not self.read_only:
            with suppress(OSError):
                write_atomically(folder / RECORD, _sealed(inputs, {}, result), sync=False)
        return result

    def locate(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Path, Any]:
        """Where a step's entry belongs, and the readable form of all that decides so."""
        arguments = inspect.signature(step).bind(None, *args, **kwargs).arguments
        inputs = identity(dict(list(arguments.items())[1:]))
        versions = {} if hasattr(step, "version_free") else self._versions
        inputs |= {"step": step.__name__, "versions": versions}
        return self.root / "steps" / step.__name__ / digest_of(inputs), inputs

    def open(self, step: Callable[..., R], folder: Path) -> Entry[R] | None:
        """The entry, if it is there and every byte is as it was written."""
        record = read_record(folder)
        if record is None:
            return None
        files = record["files"]
        try:
            if self.digests.of([folder / name for name in files]) != list(files.values()):
                return None
        except OSError:
            return None
        result = from_plain(typing.get_type_hints(step)["return"], record["result"])
        return Entry(step.__name__, folder, files, result)

    def _make(
        self, step: Callable[..., R], folder: Path, inputs: Any, work: Callable[[Path], R]
    ) -> Entry[R]:
        name, started = step.__name__, time.perf_counter()
        if folder.exists():
            log.warning("the cached result of %s is damaged; making it again", name)
            remove(folder)
        remove_leftovers(folder)
        with scratch_beside(folder) as scratch:
            scratch.mkdir()
            result = work(scratch)
            paths = sorted(path for path in scratch.rglob("*") if path.is_file())
            names = [path.relative_to(scratch).as_posix() for path in paths]
            files = dict(zip(names, self.digests.of(paths), strict=True))
            (scratch / RECORD).write_text(_sealed(inputs, files, result))
            scratch.rename(folder)
        elapsed = time.perf_counter() - started
        if elapsed > _LONG_SECONDS:
            _release_memory()
        self.seconds[name] = self.seconds.get(name, 0) + elapsed
        log.info("%s: %.1f s", name, elapsed)
        return Entry(name, folder, files, result)
