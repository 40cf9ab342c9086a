"""How long work tells whoever is watching. The command line supplies the display."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[str, int | None], AbstractContextManager[Advance]]

log = logging.getLogger("builder")


@contextmanager
def _unwatched(label: str, total: int | None) -> Iterator[Advance]:
    yield lambda amount: None


display: ContextVar[Display] = ContextVar("display", default=_unwatched)


def track(label: str, total: int | None = None) -> AbstractContextManager[Advance]:
    return display.get()(label, total)


_lines: ContextVar[list[str] | None] = ContextVar("lines", default=None)


class _Recorder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if (lines := _lines.get()) is not None:
            lines.append(f"[builder] {record.getMessage()}\n")


log.setLevel(logging.INFO)
log.addHandler(_Recorder())


@contextmanager
def recording() -> Iterator[None]:
    """Keep what this build logs, for its build.log."""
    token = _lines.set([])
    try:
        yield
    finally:
        _lines.reset(token)


def transcript() -> str:
    return "".join(_lines.get() or ())
