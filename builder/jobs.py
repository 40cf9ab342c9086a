"""Running one job to an outcome, which is a value even when the job fails."""

import os
import time
import traceback
from dataclasses import dataclass

from builder.errors import BuildError
from builder.locations import local_path
from builder.pipeline import build
from builder.progress import recording
from builder.publishing import Built
from builder.recipe.compose import Job
from builder.store.cache import Store


@dataclass(frozen=True)
class Outcome:
    job: Job
    seconds: float
    built: Built | None = None
    failure: str | None = None
    exit_status: int = 0


def build_job(job: Job) -> Built:
    with recording(), Store(local_path(job.recipe.cache.dir).absolute()) as store:
        return build(job, store)


def run_job(job: Job) -> Outcome:
    started = time.perf_counter()
    try:
        built = build_job(job)
    except Exception as error:
        return Outcome(job, time.perf_counter() - started, None, *explain(error))
    return Outcome(job, time.perf_counter() - started, built)


def explain(error: Exception) -> tuple[str, int]:
    """A failure's message and exit status."""
    if os.environ.get("HYDRA_FULL_ERROR") == "1" or not isinstance(error, BuildError | OSError):
        message = "".join(traceback.format_exception(error))
    elif isinstance(error, OSError):
        place = f": {error.filename}" if error.filename else ""
        message = f"{error.strerror or error}{place}. Finished steps are kept for the next run."
    else:
        message = str(error)
    return message, getattr(error, "exit_status", 1)
