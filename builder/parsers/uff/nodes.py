"""One node of a UFF graph, whose fields are checked as they are read."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from builder.errors import InputError, choices
from builder.parsers.uff.schema import DATA_TYPES

T = TypeVar("T")
Order = tuple[int, ...]

LARGEST_SIZE = 2**31 - 1
_MOST_REFERENCES = 16
_TYPE_SUFFIXES = ("", "_u_int", "_u_float", "_u_bool", "_u_str", "_u_ilist", "_u_flist")
_NUMPY_TYPES = {
    number: np.dtype(name.removeprefix("DT_").lower())
    for name, number in DATA_TYPES.items()
    if number
}
_ALL_SPATIAL = 2**31 - 1  # after a 2, in a dimension order
# Where each stored axis belongs among N, C and the spatial axes, or K, C and the spatial axes.
CHANNELS_LAST = (0, 2, _ALL_SPATIAL, 1)
CHANNELS_FIRST = (0, 1, 2, _ALL_SPATIAL)


class Node:
    def __init__(self, message: Any, referenced: Mapping[str, Any]) -> None:
        self.id: str = message.id
        self.operation: str = message.operation
        self.inputs: list[str] = list(message.inputs)
        self._fields, self._referenced = message.fields, referenced

    def __str__(self) -> str:
        return f"'{self.id:.200}' ({self.operation:.60})"

    def error(self, fault: str) -> InputError:
        return InputError(f"UFF node {self} {fault}.")

    def integer(self, name: str, default: int | None = None) -> int:
        return self._whole(name, self._get(name, ("i", "b", "d"), default))

    def number(self, name: str, default: float | None = None) -> float:
        return self._finite(name, self._get(name, ("d", "i"), default))

    def integers(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        return [self._whole(name, n) for n in self._get(name, ("i_list", "d_list"), default)]

    def numbers(self, name: str) -> list[float]:
        return [self._finite(name, n) for n in self._get(name, ("d_list", "i_list"), None)]

    def sizes(self, name: str, count: int, default: int | None = None, least: int = 1) -> list[int]:
        sizes = self.integers(name, ()) or ([] if default is None else [default] * count)
        if len(sizes) != count or not all(least <= size <= LARGEST_SIZE for size in sizes):
            raise self.error(f"has {name} {sizes[:8]}, but needs {count} sizes of {least} or more")
        return sizes

    def text(self, name: str, default: str | None = None) -> str:
        text = self._get(name, ("s", "blob"), default)
        text = text.decode(errors="replace") if isinstance(text, bytes) else text
        return re.sub(r"^b'(.*)'$", r"\1", text)  # the converter printed bytes under Python 3

    def choice(self, name: str, table: Mapping[str, T], default: str | None = None) -> T:
        word = self.text(name, default).lower()[:60]
        if word not in table:
            raise self.error(f"has {name} '{word}'. {choices(word, table).rstrip('.')}")
        return table[word]

    def blob(self, name: str) -> bytes:
        return self._get(name, ("blob",), None)

    def dtype(self, name: str = "dtype") -> np.dtype | None:
        """None for a type that UFF cannot name: bool, uint8, float64 or string."""
        return _NUMPY_TYPES.get(self._get(name, ("dtype", "i"), DATA_TYPES["DT_FLOAT32"]))

    def order(self, index: int, rank: int, default: Order = CHANNELS_LAST) -> Order:
        """The axes of one input, listed as ONNX wants them: N or K, then C, then spatial."""
        entries = self._get("inputs_orders", ("dim_orders_list",), ())
        stated = entries[index].orders[-1].val if index < len(entries) else ()
        places = list(stated or default)
        if _ALL_SPATIAL in places[1:]:
            at = places.index(_ALL_SPATIAL, 1)
            places[at - 1 : at + 1] = range(2, rank)
        if sorted(places) != list(range(rank)):
            raise self.error(f"has a dimension order that does not fit {rank} dimensions")
        return tuple(places.index(place) for place in range(rank))

    def _get(self, name: str, kinds: tuple[str, ...], default: Any) -> Any:
        key = next((name + end for end in _TYPE_SUFFIXES if name + end in self._fields), None)
        data = None if key is None else self._followed(self._fields[key])
        kind = None if data is None else data.WhichOneof("data_oneof")
        if kind is None:
            if default is None:
                raise self.error(f"lacks its field '{name}'")
            return default
        if kind not in kinds:
            raise self.error(f"holds {kind} in its field '{name}', where {kinds[0]} belongs")
        value = getattr(data, kind)
        return value.val if kind.endswith("_list") else value

    def _followed(self, data: Any) -> Any:
        for _ in range(_MOST_REFERENCES):
            if not data.HasField("ref"):
                return data
            if data.ref not in self._referenced:
                raise self.error(f"refers to '{data.ref:.200}', which the file lacks")
            data = self._referenced[data.ref]
        raise self.error(f"has references in a cycle, or over {_MOST_REFERENCES} deep")

    def _finite(self, name: str, value: float) -> float:
        if math.isnan(value):
            raise self.error(f"has {name} {value}, which is no number")
        largest = float(np.finfo(np.float32).max)
        return min(max(float(value), -largest), largest)

    def _whole(self, name: str, value: float) -> int:
        if not (abs(value) < 2**63 and value == int(value)):
            raise self.error(f"has {name} {value}, which is no whole number")
        return int(value)
