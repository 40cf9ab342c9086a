"""The commit that a build came from."""

import subprocess
from pathlib import Path

from builder.manifest import Git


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
