"""Typed dataclasses to and from the plain values of YAML and JSON."""

import dataclasses
import functools
import json
import types
import typing
from typing import Any, Literal, TypeVar

from builder.errors import InputError, choices

T = TypeVar("T")
GAP = "???"  # Hydra's mark for a value that must be filled in

_SCALAR_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    type(None): "null",
}


@functools.cache
def field_types(record: Any) -> dict[str, Any]:
    return typing.get_type_hints(record)


def alternatives(kind: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    return typing.get_args(kind) if is_union else (kind,)


def to_plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {f.name: to_plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_plain(item) for item in value]
    return value


def to_json(value: Any) -> str:
    return json.dumps(to_plain(value), indent=2) + "\n"


def from_plain(kind: type[T], value: Any, where: str = "") -> T:
    """Check `value` against `kind` and convert it. `where` is its dotted key, for errors."""
    if value == GAP:
        raise InputError(f"{where} is still {GAP}. Fill it in: {_describe(kind)}.")
    options = alternatives(kind)
    for option in options:
        if _has_form(option, value):
            return _convert(option, value, where)
    if str in options and type(value) is int:  # YAML reads a name such as 123 as a number
        return typing.cast(T, str(value))
    expected = " or ".join(dict.fromkeys(_describe(option) for option in options))
    raise InputError(f"{where or 'The file'} is {value!r:.80}, but must be {expected}.")


def unknown_key(record: Any, key: object, where: str) -> InputError:
    return InputError(f"Unknown key '{_join(where, key)}'. {choices(key, field_types(record))}")


def _join(where: str, key: object) -> str:
    return f"{where}.{key}" if where else str(key)


def _has_form(kind: Any, value: Any) -> bool:
    origin = typing.get_origin(kind)
    if dataclasses.is_dataclass(kind) or origin is dict:
        return isinstance(value, dict)
    if origin is tuple:
        return isinstance(value, list | tuple)
    if origin is Literal:
        return isinstance(value, str | int)
    return kind is Any or type(value) is kind or (kind is float and type(value) is int)


def _convert(kind: Any, value: Any, where: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        return _convert_record(kind, value, where)
    if origin is dict:
        return {k: from_plain(arguments[1], v, _join(where, k)) for k, v in value.items()}
    if origin is tuple:
        return tuple(from_plain(arguments[0], v, _join(where, i)) for i, v in enumerate(value))
    if origin is Literal:
        word = str(value).lower()
        if word not in arguments:
            raise InputError(f"{where} cannot be '{value}'. {choices(word, arguments)}")
        return word
    return float(value) if kind is float else value


def _convert_record(record: Any, value: dict[Any, Any], where: str) -> Any:
    kinds = field_types(record)
    for key in value:
        if key not in kinds:
            raise unknown_key(record, key, where)
    for field in dataclasses.fields(record):
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.name not in value:
            expected = _describe(kinds[field.name])
            raise InputError(f"{_join(where, field.name)} is missing. Set it to {expected}.")
    return record(**{k: from_plain(kinds[k], v, _join(where, k)) for k, v in value.items()})


def _describe(kind: Any) -> str:
    origin = typing.get_origin(kind)
    if origin is Literal:
        return "one of " + ", ".join(typing.get_args(kind))
    if origin is tuple:
        return "a list"
    if len(alternatives(kind)) > 1:
        return " or ".join(_describe(option) for option in alternatives(kind))
    return _SCALAR_NAMES.get(kind, "a section of keys")
