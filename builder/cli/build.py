"""The default verb: build one recipe, or sweep several."""

import argparse

from builder.cli.display import aligned, say
from builder.errors import InputError
from builder.jobs import Outcome, run_job
from builder.recipe.compose import Job, compose_jobs
from builder.recipe.overrides import is_for_hydra
from builder.recipe.schema import QUANTIZED
from builder.recipe.writing import to_yaml
from builder.report.summary import summarize
from builder.sizes import format_size


def run(arguments: argparse.Namespace) -> int:
    own = [word for word in arguments.overrides if not is_for_hydra(word)]
    jobs = compose_jobs(own, arguments.multirun)
    if arguments.cfg:
        print("---\n".join(to_yaml(job.recipe) for job in jobs), end="")
        return 0
    launching = [word for word in arguments.overrides if is_for_hydra(word)]
    if not arguments.multirun:
        if launching:
            raise InputError(f"'{launching[0]}' is for a sweep's launcher. Add -m, or remove it.")
        outcome = run_job(jobs[0])
        show(outcome)
        return outcome.exit_status
    return _sweep(jobs, launching)


def _sweep(jobs: list[Job], launching: list[str]) -> int:
    from builder.report.table import COLUMNS, rows_of, save_table
    from builder.sweeps import run_jobs

    outcomes = []
    for outcome in run_jobs(jobs, launching):
        show(outcome)
        outcomes.append(outcome)
    rows = rows_of(outcomes)
    say("\n" + aligned([COLUMNS, *(row.cells() for row in rows)]))
    say(f"saved as summary.json, summary.csv and report.html in {save_table(outcomes, rows)}")
    failures = {outcome.exit_status for outcome in outcomes} - {0}
    return 1 if len(failures) > 1 else max(failures, default=0)


def show(outcome: Outcome) -> None:
    built = outcome.built
    if built is None:
        say(f"error: {outcome.failure}")
        return
    state = f"built in {outcome.seconds:.1f} s" if built.steps else "up to date"
    size = format_size(built.engine.stat().st_size)
    say(f"{outcome.job.name} {built.manifest.precision}: {state}, {size}")
    lines, own = summarize(built.manifest), built.manifest.latency
    fp16 = built.fp16_latency() if own and built.manifest.precision in QUANTIZED else None
    if own and fp16 and fp16.milliseconds < own.milliseconds:
        lines.append(("slower", f"than the FP16 engine, which takes {fp16.milliseconds:.3f} ms"))
    say(aligned([(f"  {label}", text) for label, text in lines]))
    print(built.directory, flush=True)
