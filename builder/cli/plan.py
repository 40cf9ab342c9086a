"""`plan`: what a build would run, and why."""

import argparse

from builder.cli.display import aligned
from builder.errors import AccuracyError
from builder.locations import local_path
from builder.recipe.compose import compose_jobs
from builder.store.planning import PlanningStore, Undetermined
from builder.tuning import tuned


def run(arguments: argparse.Namespace) -> int:
    for job in compose_jobs(arguments.overrides, arguments.multirun):
        with PlanningStore(local_path(job.recipe.cache.dir)) as store:
            try:
                ending = tuned(job, store).planned()
            except Undetermined:
                ending = "the rest depends on those files"
            except AccuracyError:
                ending = "it would fail its check, as it did before"
        rows = [
            (f"  {p.step}", "run" if p.reason else "cached", p.reason or "") for p in store.planned
        ]
        print(f"{job.name} {job.recipe.precision}", aligned(rows), f"  {ending}", sep="\n")
    return 0
