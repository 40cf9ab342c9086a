"""Where a build came from, in a form that is safe to publish."""

import re
import subprocess
from pathlib import Path
from typing import Any

import yaml

from builder.locations import without_credentials
from builder.manifest import Git
from builder.recipe.schema import Recipe
from builder.records import to_plain


def git_state(recipe_file: Path) -> Git | None:
    """Modified means that a recipe in this one's folder is not as it was committed."""

    def git(*arguments: str) -> str:
        # A repository's own configuration could otherwise name a program for git to run.
        command = ["git", "-c", "core.fsmonitor=false", "--no-optional-locks", *arguments]
        done = subprocess.run(command, cwd=recipe_file.parent, capture_output=True, check=True)
        return done.stdout.decode(errors="replace").strip()

    try:
        commit = git("rev-parse", "HEAD")
        tracked = git("ls-files", "--", recipe_file.name)
        changed = git("status", "--porcelain", "--untracked-files=no", "--", "*.yaml", "*.yml")
    except (OSError, subprocess.CalledProcessError):
        return None
    return Git(commit, modified=bool(changed) or not tracked)


def resolved_recipe(recipe: Recipe) -> str:
    return yaml.dump(
        _as_text(to_plain(recipe)), Dumper=_Dumper, sort_keys=False, allow_unicode=True
    )


def _as_text(value: Any) -> Any:
    """Keep text from being read back as a reference, and URLs from carrying credentials."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", without_credentials(value))
    return value


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        inline = not any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=inline)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # OmegaConf reads more as a number than PyYAML knows to quote, such as 1e3.
        return self.represent_scalar(
            "tag:yaml.org,2002:str", data, "'" if data[:1].isdigit() else None
        )


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(str, _Dumper.represent_str)
