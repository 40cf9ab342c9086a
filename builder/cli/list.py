"""`list`: the recipes, and the builds of each."""

import argparse
from pathlib import Path

from builder.cli.display import aligned
from builder.manifest import ENGINE, builds_in
from builder.recipe.files import all_recipes, local_recipes
from builder.sizes import format_size


def run(arguments: argparse.Namespace) -> int:
    root, local = Path(arguments.output_dir), local_recipes()
    built = {path.name for path in root.glob("[!.]*") if builds_in(path)}
    for name in [*local, *sorted((all_recipes().keys() | built) - local.keys())]:
        print(
            f"{name}  ({local.get(name) or ('shipped' if name in all_recipes() else 'no recipe')})"
        )
        rows = [
            (
                f"  {directory}",
                format_size((directory / ENGINE).stat().st_size),
                "x".join(map(str, manifest.tensors.inputs[0].opt)),
                "checked" if manifest.checks.graph else "unchecked",
                f"{manifest.latency.milliseconds:.3f} ms" if manifest.latency else "",
            )
            for directory, manifest in builds_in(root / name).items()
        ]
        if rows:
            print(aligned(rows))
    return 0
