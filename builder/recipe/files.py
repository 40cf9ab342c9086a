"""Finding recipe files, and reading them as data and nothing else."""

import io
import re
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from builder.errors import InputError, choices
from builder.locations import read_text, shipped
from builder.recipe.schema import FORMAT_VERSION

SUFFIXES = (".yaml", ".yml")
LARGEST_FILE = 2**20
MOST_VALUES = 50_000
DEEPEST_NESTING = 16
_LOCAL = Path("recipes")
_RESOLVER = re.compile(r"(?<!\\)(?:\\\\)*\$\{.*:", re.DOTALL)


def local_recipes() -> dict[str, Path]:
    return _recipes_in(_LOCAL)


def all_recipes() -> dict[str, Path]:
    return _recipes_in(shipped("recipes")) | local_recipes()


def _recipes_in(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in SUFFIXES and not path.name.startswith("."):
            name = path.relative_to(folder).with_suffix("").as_posix()
            if name in found:
                raise InputError(f"{found[name]} and {path} are both recipe '{name}'. Rename one.")
            found[name] = path
    return found


def find_recipe(given: str, child: Path | None = None) -> tuple[str, Path]:
    """A recipe's name and file. A `child` that extends its own name means the shipped one."""
    known = all_recipes()
    name = given.rpartition(".")[0] if given.lower().endswith(SUFFIXES) else given
    if child and name in known and known[name].samefile(child):
        known = _recipes_in(shipped("recipes"))
    if name in known:
        return name, known[name]
    if name != given and Path(given).is_file():
        return Path(given).stem, Path(given)
    extended = f", which {child} extends" if child else ""
    raise InputError(
        f"There is no recipe '{given}'{extended}. {choices(given, sorted(known))} "
        f"Your own go in {_LOCAL}/NAME.yaml."
    )


def find_target(name: str) -> Path:
    known = _recipes_in(shipped("conf") / "target") | _recipes_in(Path("conf", "target"))
    if name not in known:
        raise InputError(
            f"There is no target '{name}'. {choices(name, known)} Your own go in conf/target/."
        )
    return known[name]


def read_recipe(path: Path) -> dict[str, Any]:
    if path.exists() and path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path} is over 1 MiB, the limit for a recipe.")
    text = read_text(path, "the recipe")
    try:
        _refuse_excess(text, path)
        keys = OmegaConf.to_container(OmegaConf.load(io.StringIO(text)), resolve=False)
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        cause = " ".join(re.sub(r'in "<.*?>",', "at", str(error)).split())
        raise InputError(f"{path} is not a valid recipe: {cause}") from error
    if not isinstance(keys, dict):
        raise InputError(f"{path} holds a list. A recipe is a mapping of keys, such as model.")
    _refuse_code(keys, path)
    version = keys.get("version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version!r}; this release reads {FORMAT_VERSION}. "
            "Upgrade builder, or correct the version."
        )
    return {str(key): value for key, value in keys.items()}


def _refuse_excess(text: str, path: Path) -> None:
    """Count values as they would be with aliases expanded, without expanding them."""
    total = 0
    open_collections: list[tuple[str | None, int]] = []
    anchored: dict[str | None, int] = {}
    for event in yaml.parse(text, Loader=yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
            anchored[event.anchor] = MOST_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            anchored[anchor] = total - start
        total += anchored.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if total > MOST_VALUES or len(open_collections) > DEEPEST_NESTING:
            raise InputError(
                f"{path} is past a recipe's limits: {MOST_VALUES} values, with aliases expanded, "
                f"and {DEEPEST_NESTING} levels of nesting."
            )


def _refuse_code(value: Any, path: Path) -> None:
    if isinstance(value, dict):
        for key in "_target_", "hydra":
            if key in value:
                raise InputError(
                    f"{path} has a '{key}' key, which could run code. Recipes are data: remove "
                    "it. Hydra's own settings go on the command line."
                )
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            _refuse_code(item, path)
    elif isinstance(value, str) and _RESOLVER.search(value):
        raise InputError(
            f"{path} calls a resolver in '{value}', which could copy secrets into published "
            "files. Pass the value on the command line instead, as key=$VARIABLE."
        )
