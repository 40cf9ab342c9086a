"""The default verb: build one recipe, or sweep several."""

import argparse

from builder.cli.display import aligned, say
from builder.jobs import Outcome, run_job
from builder.provenance import resolved_recipe
from builder.recipe.compose import Job, compose_jobs
from builder.recipe.overrides import is_for_hydra
from builder.report.summary import summarize
from builder.sizes import format_size


def run(arguments: argparse.Namespace) -> int:
    own = [word for word in arguments.overrides if not is_for_hydra(word)]
    jobs = compose_jobs(own, arguments.multirun)
    if arguments.cfg:
        print("---\n".join(resolved_recipe(job.recipe) for job in jobs), end="")
        return 0
    return max([build_and_show(job).exit_status for job in jobs])


def build_and_show(job: Job) -> Outcome:
    outcome = run_job(job)
    show(outcome)
    return outcome


def show(outcome: Outcome) -> None:
    built = outcome.built
    if built is None:
        say(f"error: {outcome.failure}")
        return
    state = f"built in {outcome.seconds:.1f} s" if built.steps else "up to date"
    size = format_size(built.engine.stat().st_size)
    say(f"{outcome.job.name} {built.manifest.precision}: {state}, {size}")
    say(aligned([(f"  {label}", text) for label, text in summarize(built.manifest)]))
    print(built.directory, flush=True)
