"""Running many jobs, here or through one of Hydra's launchers."""

import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from builder.errors import InputError
from builder.extras import install_command
from builder.jobs import Outcome, run_job
from builder.locations import local_path
from builder.progress import log
from builder.recipe.compose import Job, config_loader, load_config
from builder.recipe.overrides import quoted
from builder.store.atomic import scratch_beside

_EXTRAS = {"joblib": "joblib", "submitit": "slurm"}


def run_jobs(jobs: list[Job], hydra_overrides: list[str]) -> Iterator[Outcome]:
    if not hydra_overrides:
        yield from map(run_job, jobs)
        return
    # Workers on other machines must see this folder, as they see the cache.
    shared = local_path(jobs[0].recipe.cache.dir).absolute() / "sweeps"
    shared.mkdir(parents=True, exist_ok=True)
    folder, trouble = Path(tempfile.mkdtemp(dir=shared)), None
    try:
        launch = _launcher(hydra_overrides, folder, partial(_work, jobs, Path.cwd(), folder))
        try:
            with redirect_stdout(sys.stderr):  # submitit logs there, among our directories
                launch([[f"+job={index}"] for index in range(len(jobs))], 0)
        except Exception as error:  # a worker was killed, or the cluster refused the jobs
            trouble = " ".join(str(error).split())
        for index, job in enumerate(jobs):
            answer = folder / f"{index}.outcome"
            if answer.exists():
                yield pickle.loads(answer.read_bytes())
            else:
                yield Outcome(job, 0, None, f"Its worker gave no result. {trouble or ''!s:.600}", 1)
    finally:
        if trouble:
            log.warning("the launcher's logs are in %s", folder)
        else:
            shutil.rmtree(folder, ignore_errors=True)


def _launcher(
    overrides: list[str], folder: Path, work: Callable[[Any], None]
) -> Callable[..., Any]:
    from hydra import version
    from hydra._internal.callbacks import Callbacks
    from hydra.core.hydra_config import HydraConfig
    from hydra.core.plugins import Plugins
    from hydra.core.utils import setup_globals
    from hydra.types import HydraContext, RunMode

    version.setbase("1.3")
    setup_globals()
    loader = config_loader()
    try:
        words = [*overrides, f"hydra.sweep.dir={quoted(str(folder))}"]
        config = load_config(loader, words, RunMode.MULTIRUN)
    except InputError as error:
        extras = [extra for plugin, extra in _EXTRAS.items() if plugin in str(error).split("\n")[0]]
        remedy = f"\nIt needs an extra: {install_command(extras[0])}" if extras else ""
        raise InputError(f"{error}{remedy}") from error
    HydraConfig.instance().set_config(config)
    context = HydraContext(loader, Callbacks(config))
    return Plugins.instance().instantiate_launcher(context, work, config).launch


def _work(jobs: list[Job], directory: Path, folder: Path, config: Any) -> None:
    """An outcome travels by file, so that one worker's death does not lose the others'."""
    os.chdir(directory)  # a reused worker may have been started elsewhere
    outcome, answer = run_job(jobs[config.job]), folder / f"{config.job}.outcome"
    with scratch_beside(answer) as scratch:
        scratch.write_bytes(pickle.dumps(outcome))
        scratch.replace(answer)
