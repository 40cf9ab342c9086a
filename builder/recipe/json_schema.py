"""The recipe's settings as a JSON Schema, for completion in editors."""

import dataclasses
import typing
from typing import Any, Literal

from builder.recipe.schema import Recipe
from builder.records import alternatives, field_types, to_json, to_plain

_SCALARS = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}


def recipe_schema() -> str:
    schema = _schema(Recipe)
    schema["properties"]["defaults"] = {"type": "array", "items": {"type": ["string", "object"]}}
    return to_json(
        {"$schema": "http://json-schema.org/draft-07/schema#", "title": "builder recipe"} | schema
    )


def _schema(kind: Any) -> dict[str, Any]:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if len(alternatives(kind)) > 1:
        return {"anyOf": [_schema(option) for option in alternatives(kind)]}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is tuple:
        return {"type": "array", "items": _schema(arguments[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema(arguments[1])}
    if kind in _SCALARS:
        return {"type": _SCALARS[kind]}
    properties = {}
    for field in dataclasses.fields(kind):
        properties[field.name] = _schema(field_types(kind)[field.name])
        if isinstance(field.default, str | int | float):
            properties[field.name]["default"] = to_plain(field.default)
    return {"type": "object", "properties": properties, "additionalProperties": False}
