"""Running one job to an outcome, which is a value even when the job fails."""

import time
from dataclasses import dataclass

from builder.errors import explain
from builder.locations import local_path
from builder.progress import recording
from builder.publishing import Built
from builder.recipe.compose import Job
from builder.store.cache import Store
from builder.tuning import tuned


@dataclass(frozen=True)
class Outcome:
    job: Job
    seconds: float
    built: Built | None = None
    failure: str | None = None
    exit_status: int = 0


def build_job(job: Job) -> Built:
    with recording(), Store(local_path(job.recipe.cache.dir).absolute()) as store:
        return tuned(job, store).publish()


def run_job(job: Job) -> Outcome:
    started = time.perf_counter()
    try:
        built = build_job(job)
    except Exception as error:
        return Outcome(job, time.perf_counter() - started, None, *explain(error))
    return Outcome(job, time.perf_counter() - started, built)
