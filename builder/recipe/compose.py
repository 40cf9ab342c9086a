"""From the command line's words to validated jobs, through Hydra."""

import copy
import dataclasses
import re
import threading
import typing
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from builder.errors import InputError, listing
from builder.locations import shipped
from builder.recipe import overrides as grammar
from builder.recipe.files import all_recipes, find_recipe, find_target
from builder.recipe.inheritance import TIED_KEYS, extend, read_with_parents
from builder.recipe.schema import Recipe
from builder.recipe.validation import validate
from builder.records import alternatives, field_types, from_plain, to_plain

MOST_REFERENCES = 24
_COMPOSING = threading.Lock()


@dataclass(frozen=True)
class Job:
    name: str
    file: Path
    recipe: Recipe
    overrides: tuple[str, ...] = ()
    image_keys: tuple[str, ...] = ()  # those that the first input's image does not leave out
    sources: dict[str, str] = field(default_factory=dict)  # hashes that its inputs must have


def config_loader() -> ConfigLoader:
    # Unlike hydra.initialize, this leaves alone the state of any Hydra program that calls us.
    return ConfigLoaderImpl(create_config_search_path(str(shipped("conf"))))


def load_config(loader: ConfigLoader, overrides: list[str], mode: RunMode) -> DictConfig:
    try:
        return loader.load_configuration("config", overrides, mode, from_shell=False)
    except (HydraException, OmegaConfBaseException) as error:
        cause = f" {str(error.__cause__).splitlines()[0]}" if error.__cause__ else ""
        raise InputError(str(error).split("Config search path")[0].strip() + cause) from error


def compose_jobs(arguments: list[str], sweep: bool = False, file: Path | None = None) -> list[Job]:
    """`file` is the recipe, unless the arguments name one."""
    loader = config_loader()
    return [_compose(loader, overrides, file) for overrides in grammar.expand(arguments, sweep)]


def _compose(loader: ConfigLoader, overrides: list[str], file: Path | None) -> Job:
    groups = {grammar.split(o)[0]: o for o in overrides if grammar.split(o)[0] in grammar.GROUPS}
    chosen = {group: str(grammar.parse(override).value()) for group, override in groups.items()}
    settings = [override for override in overrides if grammar.split(override)[0] not in groups]
    if "recipe" in chosen:
        name, file = find_recipe(chosen["recipe"])
    elif file:
        name = file.stem
    else:
        raise InputError(f"Name a recipe, as in recipe=demo. Available: {listing(all_recipes())}.")
    keys = read_with_parents(file)
    if "target" in chosen:
        keys = extend(keys, read_with_parents(find_target(chosen["target"])))
    try:
        composed = _apply(loader, keys, settings)
        recipe = from_plain(Recipe, composed)
        validate(recipe)
    except InputError as error:
        raise InputError(f"Recipe {name}: {error}") from error
    image_keys = tuple(composed["inputs"][0].get("image") or ()) if recipe.inputs else ()
    own = tuple(override for override in overrides if override != groups.get("recipe"))
    return Job(name, file, recipe, own, image_keys)


def _apply(loader: ConfigLoader, keys: dict[str, Any], settings: list[str]) -> dict[str, Any]:
    stored = copy.deepcopy(extend(to_plain(Recipe()), _without_empty_sections(keys)))
    _refuse_reference_bombs(stored)
    assignments = {grammar.split(setting)[0]: grammar.parse(setting) for setting in settings}
    for key, override in assignments.items():
        _make_room(stored, key)
        if isinstance(value := override.value(), dict):
            for inner in value:
                _make_room(stored, f"{key}.{inner}")
    try:
        with _only_recipe(stored):
            config = load_config(loader, ["recipe=chosen", *settings], RunMode.RUN)
        wanted = [str(key) for key in config if key != "hydra"]
        composed = OmegaConf.to_container(OmegaConf.masked_copy(config, wanted), resolve=True)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}.") from error
    assert isinstance(composed, dict)
    for section, (location, tied) in TIED_KEYS.items():
        before, after = stored[section], composed[section]
        if not (isinstance(before, dict) and isinstance(after, dict)):
            continue
        whole = assignments[section].value() if section in assignments else {}
        given = {key for key in after if f"{section}.{key}" in assignments or key in whole}  # type: ignore[operator]
        if location in given and before.get(location) != after.get(location):
            after |= {key: None for key in tied if key not in given}
    return {str(key): value for key, value in composed.items()}


@contextmanager
def _only_recipe(keys: dict[str, Any]) -> Iterator[None]:
    """The store is one for the whole process, and a calling Hydra program has its own configs."""
    store = ConfigStore.instance()
    with _COMPOSING:
        theirs = store.repo
        store.repo = {
            name: node for name, node in theirs.items() if name.startswith(("hydra", "_dummy"))
        }
        try:
            store.store("chosen", keys, group="recipe", package="_global_")
            yield
        finally:
            store.repo = theirs


def _without_empty_sections(keys: dict[str, Any]) -> dict[str, Any]:
    """A heading whose lines are all commented out reads as null, and means the defaults."""

    def is_section(key: str) -> bool:
        kind = field_types(Recipe).get(key)
        return dataclasses.is_dataclass(kind) or typing.get_origin(kind) is tuple

    return {key: value for key, value in keys.items() if value is not None or not is_section(key)}


def _refuse_reference_bombs(keys: dict[str, Any]) -> None:
    """References to values that hold references can double a recipe's size at each step."""
    if len(re.findall(r"(?<!\\)\$\{", repr(keys))) > MOST_REFERENCES:
        raise InputError(f"It has more than {MOST_REFERENCES} ${{...}} references, the limit.")


def _make_room(keys: dict[str, Any], key: str) -> None:
    """Create what the recipe left out along an override's path, so that it needs no `+`."""
    node: Any = keys
    parts = key.split(".")
    for depth, (part, kind) in enumerate(zip(parts, grammar.types_along(key)[1:], strict=True)):
        slot: int | str = part
        if isinstance(node, list) and part.isdecimal():
            slot = int(part)
            if slot > len(node):
                where = ".".join(parts[:depth])
                raise InputError(f"Cannot set {key}: {where} has {len(node)} entries, from 0.")
            if slot == len(node):
                node.append(None)
        elif isinstance(node, dict):
            node.setdefault(slot, None)
        else:
            raise InputError(f"Cannot set {key}: {'.'.join(parts[:depth])} is {node!r:.80}.")
        if node[slot] is None and depth < len(parts) - 1:
            is_record = any(map(dataclasses.is_dataclass, alternatives(kind)))
            node[slot] = {} if is_record else []
        node = node[slot]
