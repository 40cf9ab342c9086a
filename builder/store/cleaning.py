"""Freeing the cache. Only what this module knows to be the cache's own is ever touched."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from builder.store.atomic import PARTIAL, remove, scratch_beside
from builder.store.cache import use_lock
from builder.store.locks import locked

_KEY = re.compile(r"\.?([0-9a-f]{64})")


@dataclass(frozen=True)
class Item:
    path: Path
    key: str
    size: int
    last_used: float

    @property
    def unfinished(self) -> bool:
        return PARTIAL in self.path.name


def cached_items(root: Path) -> list[Item]:
    """The least recently used first."""
    items = []
    for path in root.glob("steps/*/*"):
        if key := _KEY.match(path.name):
            with suppress(FileNotFoundError):  # a build may be renaming it
                size = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
                items.append(Item(path, key[1], size, path.stat().st_mtime))
    return sorted(items, key=lambda item: (not item.unfinished, item.last_used))


def clean(root: Path, most_bytes: float, most_seconds: float, dry_run: bool) -> Iterator[Item]:
    """Yields what it removes: leftovers, what is too old, then the oldest until the rest fits."""
    items, oldest = cached_items(root), time.time() - most_seconds
    remaining = sum(item.size for item in items)
    for item in items:
        if item.unfinished or item.last_used < oldest or remaining > most_bytes:
            with (
                suppress(BlockingIOError, FileNotFoundError),
                locked(use_lock(root, item.key), wait=False),
            ):
                if not dry_run:
                    with scratch_beside(item.path.with_name(item.key)) as doomed:
                        item.path.rename(doomed)
                remaining -= item.size
                yield item
    if not dry_run:
        _clean_bookkeeping(root, oldest if most_bytes else time.time())


def _clean_bookkeeping(root: Path, oldest: float) -> None:
    for memo in root.glob("digests/*"):
        with suppress(FileNotFoundError):
            if _KEY.match(memo.name) and memo.stat().st_mtime < oldest:
                remove(memo)
    for lock in root.glob("locks/*"):
        if _KEY.match(lock.name):
            with suppress(BlockingIOError), locked(lock, wait=False):
                pass  # releasing a lock that nobody else holds removes its file
