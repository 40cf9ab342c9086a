"""A recipe being written: its keys, and a comment for each."""

from dataclasses import dataclass, field
from typing import Any

from builder.recipe.schema import FORMAT_VERSION
from builder.recipe.writing import to_yaml
from builder.records import GAP

SCHEMA_FILE = "recipe.schema.json"


@dataclass
class Draft:
    keys: dict[str, Any] = field(default_factory=lambda: {"version": FORMAT_VERSION})
    comments: dict[str, list[str]] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)  # what was asked for, and has no key

    def set(self, key: str, value: Any, *comments: str) -> None:
        """`key` may be `section.key`."""
        section, _, inner = key.partition(".")
        self.keys[section] = self.keys.get(section, {}) | {inner: value} if inner else value
        self.comments.setdefault(section, []).extend(comments)

    def gaps(self) -> list[str]:
        return [key for key, value in self.keys.items() if GAP in repr(value)]

    def text(self) -> str:
        parts = [f"# yaml-language-server: $schema={SCHEMA_FILE}\n"]
        parts += [_comment(f"Not carried over: {flag}") for flag in self.dropped]
        for key, value in self.keys.items():
            parts += [*map(_comment, self.comments.get(key, ())), to_yaml({key: value})]
        return "".join(parts)


def _comment(text: str) -> str:
    return f"# {''.join(c if c.isprintable() else ' ' for c in text)}\n"
