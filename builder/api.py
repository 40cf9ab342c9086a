"""Building from Python: in a script, a notebook, or another Hydra program."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from builder.jobs import build_job
from builder.publishing import Built
from builder.recipe.compose import compose_jobs
from builder.recipe.overrides import quoted
from builder.recipe.writing import as_literal


def build(recipe: str | os.PathLike, *overrides: str, **keys: Any) -> Built:
    """Build a recipe, or find it already built.

    `build("demo", "batch=4", precision="int8", nms={"iou_threshold": 0.6})`

    Raises InputError, AccuracyError or their base BuildError, all in `builder.errors`.
    """
    (job,) = compose_jobs([f"recipe={_spelled(recipe)}", *overrides, *_assignments(keys, "")])
    return build_job(job)


def _assignments(keys: Mapping[str, Any], prefix: str) -> list[str]:
    words = []
    for key, value in keys.items():
        if isinstance(value, Mapping):
            words += _assignments(value, f"{prefix}{key}.")
        else:
            words.append(f"{prefix}{key}={_spelled(value)}")
    return words


def _spelled(value: Any) -> str:
    """In Hydra's grammar. Text stays text."""
    if isinstance(value, str | os.PathLike):
        return quoted(as_literal(os.fspath(value)))
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_spelled(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Sequence):
        return "[" + ",".join(map(_spelled, value)) + "]"
    return "null" if value is None else str(value)
