"""Timing whole processes, and printing tables."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Cost:
    seconds: float
    gibibytes: float  # at the peak, of the process and its children together
    out: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gibibytes:.2f} GiB"


def test_data() -> Path:
    if "BUILDER_TEST_DATA" not in os.environ:
        sys.exit("Set BUILDER_TEST_DATA: docs/benchmarks.md says what it holds.")
    return Path(os.environ["BUILDER_TEST_DATA"]).absolute()


@contextmanager
def empty_folder() -> Iterator[Path]:
    """As the working directory, so that every cache is cold."""
    before = Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            yield Path(folder)
        finally:
            os.chdir(before)


def measure(*command: object, children: bool = True) -> Cost:
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            list(map(str, command)), stdout=out, stderr=err, env=os.environ | {"PYTHONPATH": path}
        )
        while process.poll() is None:
            peak = max(peak, _resident(process.pid, children))
            time.sleep(0.004 if time.perf_counter() - started < 1 else 0.02)
        seconds = time.perf_counter() - started
        out.seek(0)
        err.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} exited with {process.returncode}:\n{err.read()[-2000:]}")
        return Cost(seconds, peak / 2**30, out.read())


def _resident(pid: int, children: bool) -> int:
    with suppress(OSError):
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        others = Path(f"/proc/{pid}/task/{pid}/children").read_text().split() if children else []
        # Until it starts its own program, a child is counted with its parent's memory.
        command = Path(f"/proc/{pid}/cmdline").read_bytes()
        started = [p for p in others if Path(f"/proc/{p}/cmdline").read_bytes() != command]
        return own + sum(_resident(int(child), children) for child in started)
    return 0


def builder(*words: object, children: bool = True) -> Cost:
    return measure(sys.executable, "-m", "builder", *words, children=children)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(title: str, columns: Sequence[str]) -> None:
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))
