"""Command-line overrides: checked against the schema, quoted for Hydra, expanded into jobs."""

import dataclasses
import itertools
import math
import re
import typing
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString
from hydra.errors import HydraException

from builder.errors import InputError
from builder.recipe.files import all_recipes, local_recipes
from builder.recipe.schema import Recipe
from builder.records import alternatives, field_types, unknown_key

GROUPS = ("recipe", "target")
MOST_JOBS = 10_000
# Values that use Hydra's own syntax on purpose.
_DELIBERATE = re.compile(r"""null$|["'\[]|(choice|glob|range|sort|shuffle)\(""", re.IGNORECASE)


def split(override: str) -> tuple[str, str]:
    key, _, value = override.partition("=")
    return key.lstrip("+"), value


def is_for_hydra(override: str) -> bool:
    return override.lstrip("+~").startswith(("hydra.", "hydra/"))


def types_along(key: str) -> list[Any]:
    """The type of each step of a dotted key, starting with the recipe's own."""
    kinds: list[Any] = [Recipe]
    parts = key.split(".")
    for depth, part in enumerate(parts):
        where = ".".join(parts[:depth])
        options = alternatives(kinds[-1])
        record: Any = next((kind for kind in options if dataclasses.is_dataclass(kind)), None)
        sequence = next((kind for kind in options if typing.get_origin(kind) is tuple), None)
        if record is not None:
            if part not in field_types(record):
                raise unknown_key(record, part, where)
            kinds.append(field_types(record)[part])
        elif sequence is not None and part.isdecimal():
            kinds.append(typing.get_args(sequence)[0])
        elif sequence is not None:
            raise InputError(f"{where} is a list: name an entry by number, as in {where}.0.{part}.")
        else:
            raise InputError(f"Unknown key '{key}': {where} is a single value. Set {where}=...")
    return kinds


def expand(arguments: list[str], sweep: bool) -> list[list[str]]:
    """The overrides of each job, in the order in which Hydra's sweeper would run them."""
    axes = [_values(argument, sweep) for argument in arguments]
    if math.prod(map(len, axes)) > MOST_JOBS:
        raise InputError(f"The sweep has more than {MOST_JOBS} jobs, the limit. Split it.")
    return [list(job) for job in itertools.product(*axes)]


def parse(override: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except HydraException as error:
        raise InputError(
            f"Cannot read the override '{override}': {str(error).splitlines()[0]}. "
            "Write key=value, key=[a,b] for a list, or key=\"'any text'\"."
        ) from error


def _values(argument: str, sweep: bool) -> list[str]:
    if "=" not in argument:
        raise InputError(f"'{argument}' is not an override. Write key=value, as in precision=int8.")
    key, value = split(argument)
    is_text = key in GROUPS or set(alternatives(types_along(key)[-1])) & {str}
    if is_text and value and not _DELIBERATE.match(value):
        texts = value.split(",") if sweep or key in GROUPS else [value]
        value = ",".join(_as_value(text, key) for text in texts)
    override = parse(f"{key}={value}")
    if not override.is_sweep_override():
        return [f"{key}={value}"]
    if not sweep:
        raise InputError(
            f"'{argument}' gives several values. Add -m to build each, or write a list in brackets."
        )
    return [f"{key}={choice}" for choice in _choices(override, argument)]


def _choices(override: Override, argument: str) -> list[str]:
    pattern = override.value()
    if isinstance(pattern, Glob) and override.key_or_group == "recipe":
        names = pattern.filter(sorted(local_recipes() or all_recipes()))
        found = [quoted(name) for name in names]
    elif override.is_discrete_sweep() and not isinstance(pattern, Glob):
        found = list(itertools.islice(override.sweep_string_iterator(), MOST_JOBS + 1))
    else:
        found = []
    if not found:
        raise InputError(f"'{argument}' gives no values to sweep. List them, as in key=a,b.")
    return found


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _as_value(text: str, key: str) -> str:
    is_count = key == "head.classes" and text.isdecimal()
    plain = is_count or text == "null" or re.fullmatch(r"[a-z][a-z_]*\d\w*", text, re.ASCII)
    return text if plain else quoted(text)
