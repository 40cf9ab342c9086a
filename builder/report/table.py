"""A sweep's outcomes as one table, for the terminal and as files."""

import csv
import io
import os
from dataclasses import astuple, dataclass, fields
from pathlib import Path

from builder.jobs import Outcome
from builder.locations import local_path, without_credentials
from builder.manifest import REPORT
from builder.recipe.overrides import parse, split
from builder.records import to_json
from builder.report.charts import Variant
from builder.report.page import sweep_page
from builder.sizes import format_size
from builder.store.atomic import write_atomically
from builder.store.digests import digest_of
from builder.store.locks import locked


@dataclass(frozen=True)
class Row:
    recipe: str
    precision: str
    settings: str  # the other overrides that differ among the jobs
    status: str  # built, reused or failed
    seconds: float
    engine_bytes: int | None = None
    drop: float | None = None
    score: str | None = None
    latency_ms: float | None = None
    directory: str | None = None
    failure: str | None = None

    def cells(self) -> list[str]:
        return [
            self.recipe,
            self.precision,
            self.settings,
            format_size(self.engine_bytes) if self.engine_bytes else "",
            "" if self.drop is None else f"{self.drop:.3g}",
            self.score or "",
            f"{self.latency_ms:.3f} ms" if self.latency_ms else "",
            f"{self.seconds:.1f} s",
            f"failed: {self.failure.strip().splitlines()[-1]:.90}" if self.failure else self.status,
        ]


COLUMNS = ["recipe", "precision", "settings", "size", "drop", "score", "latency", "time", "status"]


def rows_of(outcomes: list[Outcome]) -> list[Row]:
    common = set.intersection(*(set(outcome.job.overrides) for outcome in outcomes))
    return [_row(outcome, common) for outcome in outcomes]


def _row(outcome: Outcome, common: set[str]) -> Row:
    job, built = outcome.job, outcome.built
    varying = [
        word for word in job.overrides if word not in common and split(word)[0] != "precision"
    ]
    settings = " ".join(
        f"{split(w)[0]}={without_credentials(str(parse(w).value()))}" for w in varying
    )
    about, seconds = (job.name, job.recipe.precision, settings), round(outcome.seconds, 2)
    if built is None:
        return Row(*about, "failed", seconds, failure=outcome.failure)
    checks, latency = built.manifest.checks, built.manifest.latency
    scores = checks.graph.scores if checks.graph else {}
    return Row(
        *about,
        "built" if built.steps else "reused",
        seconds,
        built.engine.stat().st_size,
        checks.drop,
        next((f"{k[6:]} {v:.4f}" for k, v in scores.items() if k.startswith("built ")), None),
        latency.milliseconds if latency else None,
        str(built.directory),
    )


def save_table(outcomes: list[Outcome], rows: list[Row]) -> Path:
    """The same sweep always lands in the same folder."""
    root = local_path(outcomes[0].job.recipe.output_dir).absolute()
    name = digest_of([[outcome.job.name, *outcome.job.overrides] for outcome in outcomes])[:16]
    folder, text = root / "sweeps" / name, io.StringIO()
    table = [[field.name for field in fields(Row)], *(map(_inert, astuple(row)) for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(table)
    with locked(root / ".locks" / name):
        write_atomically(folder / "summary.json", to_json(rows))
        write_atomically(folder / "summary.csv", text.getvalue())
        write_atomically(folder / REPORT, _page(rows, folder))
    return folder


def _page(rows: list[Row], folder: Path) -> str:
    links = [row.directory and os.path.relpath(Path(row.directory, REPORT), folder) for row in rows]
    several = len({row.recipe for row in rows}) > 1
    variants = [
        Variant(
            f"{r.recipe * several} {r.precision} {r.settings}".strip(),
            r.precision,
            r.drop,
            r.engine_bytes,
            r.latency_ms,
        )
        for r in rows
    ]
    return sweep_page([COLUMNS, *(row.cells() for row in rows)], links, variants)


def _inert(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@")) else cell
