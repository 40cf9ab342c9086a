"""A recipe merged with those it extends through `defaults`.

Hydra would replace a list whole, so a child that set one field of an input would lose the others.
"""

from pathlib import Path
from typing import Any

from builder.errors import InputError
from builder.recipe.files import find_recipe, find_target, read_recipe

MOST_ANCESTORS = 64
# What describes one particular file, and so cannot be inherited past a change of that file.
TIED_KEYS = {
    "model": ("path", ("url", "sha256", "config", "name")),
    "calibrator": ("data", ("sha256",)),
    "validation": ("data", ("labels",)),
}


def read_with_parents(path: Path) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for keys in _lineage(path, (), []):
        merged = extend(merged, keys)
    return merged


def extend(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    merged = _merge(parent, child)
    for section, (location, tied) in TIED_KEYS.items():
        inherited, own = parent.get(section), child.get(section)
        both = isinstance(inherited, dict) and isinstance(own, dict)
        if both and _is_replaced(parent[section], child[section], location):
            merged[section] |= {key: child[section].get(key) for key in tied}
    inherited, own = parent.get("inputs"), child.get("inputs")
    if own and _is_list_of_sections(inherited) and _is_list_of_sections(own):
        merged["inputs"] = _merge_inputs(parent["inputs"], own)
    return merged


def _is_replaced(inherited: dict[str, Any], own: dict[str, Any], location: str) -> bool:
    before = inherited.get(location) or inherited.get("name")
    return before is not None and own.get(location, before) != before


def _lineage(path: Path, children: tuple[Path, ...], read: list[Path]) -> list[dict[str, Any]]:
    """The keys of each file, in the order in which they apply."""
    if path in children:
        circle = " -> ".join(map(str, (*children, path)))
        raise InputError(f"Recipes extend each other in a circle: {circle}. Remove one link.")
    read.append(path)
    if len(read) > MOST_ANCESTORS:
        raise InputError(f"{read[0]} extends more than {MOST_ANCESTORS} recipes, the limit.")
    keys = read_recipe(path)
    defaults = keys.pop("defaults", None) or []
    parents = [_parent(e, path) for e in (defaults if isinstance(defaults, list) else [defaults])]
    lineage = []
    for parent in parents if "_self_" in parents else [*parents, "_self_"]:
        if parent == "_self_":
            lineage.append(keys)
        else:
            file = parent if isinstance(parent, Path) else find_recipe(parent, child=path)[1]
            lineage += _lineage(file, (*children, path), read)
    return lineage


def _parent(entry: Any, path: Path) -> str | Path:
    if isinstance(entry, dict) and list(entry) in (["target"], ["/target"]):
        return find_target(str(*entry.values()))
    if isinstance(entry, dict) and list(entry) in (["recipe"], ["/recipe"]):
        (entry,) = entry.values()
    if not isinstance(entry, str):
        raise InputError(
            f"{path} has {entry!r} in its defaults, which may only name other recipes or a "
            "target, as in defaults: [yolov5n, target: jetson_orin, _self_]."
        )
    return entry.removeprefix("/recipe/").removesuffix("@_here_").removesuffix("@_global_")


def _merge(parent: Any, child: Any) -> Any:
    if not (isinstance(parent, dict) and isinstance(child, dict)):
        return child
    return parent | {key: _merge(parent.get(key), value) for key, value in child.items()}


def _is_list_of_sections(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _merge_inputs(inherited: list[dict[str, Any]], own: list[dict[str, Any]]) -> list[Any]:
    """Match entries by name where both sides have it, else by position."""
    merged = list(inherited)
    names = [entry.get("name") for entry in inherited]
    for position, entry in enumerate(own):
        name = entry.get("name")
        index = names.index(name) if name is not None and name in names else position
        if index < len(inherited):
            merged[index] = _merge(inherited[index], entry)
        else:
            merged.append(entry)
    return merged
