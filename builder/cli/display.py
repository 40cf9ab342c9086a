"""Standard error: log lines, progress bars on a terminal, and summaries."""

import logging
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from builder import progress

_SECONDS_BETWEEN_LINES = 10


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"{'warning: ' if record.levelno >= logging.WARNING else '  '}{record.getMessage()}")


def attach() -> None:
    if not any(isinstance(handler, _Printer) for handler in progress.log.handlers):
        progress.log.addHandler(_Printer())
    progress.log.propagate = False
    progress.display.set(_bar if sys.stderr.isatty() else _lines)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


@contextmanager
def _bar(label: str, total: int | None) -> Iterator[progress.Advance]:
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns()[:-1], TimeElapsedColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(f"  {label}", total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def _lines(label: str, total: int | None) -> Iterator[progress.Advance]:
    done, due = 0, time.monotonic() + _SECONDS_BETWEEN_LINES

    def advance(amount: int) -> None:
        nonlocal done, due
        done += amount
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            say(f"  {label}: {f'{min(done / total, 1):.0%}' if total else 'still working'}")

    yield advance
