"""`doctor`: what this machine has, and so what it can build and run."""

import argparse
import platform
from dataclasses import replace
from pathlib import Path
from typing import get_args

from builder import __version__
from builder.backend import cuda
from builder.backend.releases import require_support
from builder.backend.toolchain import MODULES, choose_toolchain, first_gpu, installed_version
from builder.cli.display import aligned
from builder.errors import InputError, listing
from builder.extras import EXTRAS, install_command, missing_modules
from builder.recipe.schema import Precision, Recipe
from builder.store.cache import Store


def run(arguments: argparse.Namespace) -> int:
    rows = [("builder", f"{__version__}, Python {platform.python_version()}, {platform.machine()}")]
    rows += [(f"GPU {index}", str(gpu)) for index, gpu in enumerate(cuda.visible_gpus())]
    try:
        rows.append(("driver", f"CUDA {cuda.driver_version()}"))
    except cuda.CudaError as error:
        rows.append(("GPU", str(error)))
    with Store(Path(Recipe().cache.dir), read_only=True) as store:
        rows += [(f"backend={backend}", _abilities(store, backend)) for backend in MODULES]
    for extra, (purpose, _) in EXTRAS.items():
        state = f"missing: {install_command(extra)}" if missing_modules(extra) else "installed"
        rows.append((f"extra {extra}", f"{purpose}; {state}"))
    print(aligned(rows))
    return 0


def _abilities(store: Store, backend: str) -> str:
    built, run, reason = [], [], ""
    for precision in [name for name in get_args(Precision) if name != "auto"]:
        recipe = replace(Recipe(), precision=precision, backend=backend)  # type: ignore[arg-type]
        try:
            toolchain = choose_toolchain(store, recipe)
            require_support(toolchain, recipe)
        except InputError as error:
            reason = str(error)
            continue
        built.append(precision)
        if not (obstacle := toolchain.cannot_run(first_gpu())):
            run.append(precision)
    if not built:
        return reason
    runs = f"runs {listing(run)}" if run else f"runs none: {obstacle}"
    return f"{installed_version(store, backend)}; builds {listing(built)}; {runs}"
