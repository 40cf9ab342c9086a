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
