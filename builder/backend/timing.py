"""Reading and updating a timing cache that other builds, trtexec and Polygraphy may share."""

from pathlib import Path
from typing import Any

from builder.store.atomic import write_atomically
from builder.store.locks import locked


def cache_lock(path: Path) -> Path:
    return path.with_name(f"{path.name}.lock")


def attach_timing_cache(config: Any, path: Path) -> tuple[Any, bool]:
    """The cache, which must outlive the build, and whether the file had to be ignored."""
    cache = config.create_timing_cache(path.read_bytes()) if path.is_file() else None
    if cache is not None and config.set_timing_cache(cache, False):
        return cache, False
    cache = config.create_timing_cache(b"")
    config.set_timing_cache(cache, False)
    return cache, path.is_file()


def save_timing_cache(config: Any, path: Path) -> None:
    """Merge with what is there by now, or another build's new entries would be lost."""
    ours = config.get_timing_cache()
    with locked(cache_lock(path)):
        if path.is_file():
            theirs = config.create_timing_cache(path.read_bytes())
            if theirs is None or not ours.combine(theirs, False):
                # It may be another GPU's, and hold hours of someone's tuning.
                write_atomically(path.with_name(f"{path.name}.rejected"), path)
        write_atomically(path, bytes(ours.serialize()))
