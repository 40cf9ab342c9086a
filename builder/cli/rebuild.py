"""`rebuild`: build a directory again from its config.yaml, from the very same inputs."""

import argparse
from dataclasses import replace
from pathlib import Path

from builder.cli.build import show
from builder.cli.display import say
from builder.jobs import run_job
from builder.manifest import CONFIG, read_manifest
from builder.recipe.compose import compose_jobs


def run(arguments: argparse.Namespace) -> int:
    directory = Path(arguments.directory)
    directory = directory.parent if directory.name == CONFIG else directory
    manifest = read_manifest(directory)
    (job,) = compose_jobs(arguments.overrides, file=directory / CONFIG)
    outcome = run_job(replace(job, name=manifest.recipe, sources=manifest.sources))
    show(outcome)
    if outcome.built and outcome.built.manifest.key != manifest.key:
        say(f"warning: same inputs, but another key. The first build was by {manifest.toolchain}")
    return outcome.exit_status
