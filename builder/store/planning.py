"""A store that runs nothing, and says what would run and why."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from builder.errors import listing
from builder.store.cache import Entry, Store, read_record


class Undetermined(Exception):
    """The rest of the build depends on files that are yet to be fetched or unpacked."""


@dataclass(frozen=True)
class Planned:
    step: str
    reason: str | None  # None if it is cached


class Pending:
    """Stands for an entry that is yet to be made, and for anything that is read from it."""

    def __init__(self, step: str) -> None:
        self.identity = {"from": step, "content": "pending"}

    def __getattr__(self, name: str) -> "Pending":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *arguments: Any) -> "Pending":
        return self

    __getitem__ = __add__ = __radd__ = __truediv__ = __call__

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __bool__(self) -> bool:
        return False


class PlanningStore(Store):
    def __init__(self, root: Path) -> None:
        super().__init__(root, read_only=True)
        self.planned: list[Planned] = []

    def run(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Entry[Any]:
        folder, inputs = self.locate(step, *args, **kwargs)
        entry = self.open(step, folder)
        self.planned.append(Planned(step.__name__, None if entry else _why(folder, inputs)))
        if entry is None and hasattr(step, "version_free"):  # it brings files that keys depend on
            raise Undetermined
        return entry or cast(Entry[Any], Pending(step.__name__))


def _why(folder: Path, inputs: Any) -> str:
    if folder.exists():
        return "its cached result is damaged"
    wanted = _flat(inputs, "")
    awaited = [
        wanted[key.removesuffix("content") + "from"]
        for key, v in wanted.items()
        if v == "pending" and key.endswith("content")
    ]
    records = (
        read_record(other) for other in sorted(folder.parent.glob("[!.]*"), key=_newest_first)
    )
    earlier = [_flat(record["inputs"], "") for record in records if record]
    changes = min((_changes(before, wanted) for before in earlier), key=len, default=[])
    after = [f"after {listing(dict.fromkeys(awaited))}"] if awaited else []
    return "; ".join([*after, *([listing(changes, 4)] if changes else [])]) or "never run before"


def _newest_first(folder: Path) -> float:
    return -folder.stat().st_mtime


def _changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    awaited = tuple(key.removesuffix("content") for key, value in now.items() if value == "pending")
    return [
        f"{key}: {_short(before.get(key))} -> {_short(now.get(key))}"
        for key in now | before
        if before.get(key) != now.get(key) and not f"{key}.".startswith(awaited)
    ]


def _short(value: Any) -> str:
    text = "null" if value is None else str(value)
    return text if len(text) <= 32 else f"{text[:24]}..."


def _flat(value: Any, key: str) -> dict[str, Any]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {key: value}
    children = (_flat(item, f"{key}.{name}" if key else str(name)) for name, item in value.items())
    return {name: leaf for child in children for name, leaf in child.items()}
