"""The text of a Darknet .cfg, as sections of checked values."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from builder.errors import InputError

LARGEST_FILE = 2**20
MOST_SECTIONS = 2000
LARGEST_NUMBER = 2**20
_ALIASES = {"network": "net", "conv": "convolutional", "max": "maxpool", "avg": "avgpool"}


@dataclass(frozen=True)
class Section:
    kind: str
    path: Path
    line: int
    values: dict[str, str] = field(default_factory=dict)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: [{self.kind}] {problem}")

    def numbers(self, key: str, default: list[float] | None = None) -> list[float]:
        if key not in self.values:
            if default is None:
                raise self.error(f"has no {key}. Add it.")
            return default
        try:
            numbers = [float(word) for word in self.values[key].rstrip(",").split(",")]
        except ValueError:
            numbers = [math.nan]
        if not all(abs(number) <= LARGEST_NUMBER for number in numbers):
            raise self._wrong(key, f"numeric, and at most {LARGEST_NUMBER}")
        return numbers

    def integers(self, key: str, default: list[float] | None = None) -> list[int]:
        numbers = self.numbers(key, default)
        if any(number % 1 for number in numbers):
            raise self._wrong(key, "whole")
        return [int(number) for number in numbers]

    def integer(self, key: str, default: int | None = None, least: int = 1) -> int:
        number, *others = self.integers(key, None if default is None else [default])
        if others or number < least:
            raise self._wrong(key, f"one number, {least} or more")
        return number

    def flag(self, key: str) -> bool:
        return bool(self.integer(key, 0, least=0))

    def _wrong(self, key: str, rule: str) -> InputError:
        return self.error(f"has {key}={self.values[key]:.60}, which must be {rule}.")


def read_sections(path: Path) -> list[Section]:
    """[net], and then the layers."""
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path} is over 1 MiB, the limit for a .cfg. Check model.config.")
    sections: list[Section] = []
    # Comments come in any encoding, and Darknet ignores white space everywhere.
    for number, text in enumerate(path.read_text("utf-8-sig", "replace").split("\n"), 1):
        line = "".join(text.partition("#")[0].partition(";")[0].split())
        key, assigns, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            sections.append(Section(_ALIASES.get(line[1:-1], line[1:-1]), path, number))
        elif assigns and sections:
            sections[-1].values.setdefault(key, value)  # in Darknet too, the first one counts
        elif line:
            raise InputError(
                f"{path}, line {number}: {line!r:.60} is neither a [section] nor a key=value in "
                "one. Correct it, or set model.config to the model's .cfg."
            )
    if not sections or sections[0].kind != "net" or len(sections) == 1:
        raise InputError(f"{path} must hold [net] and then the layers. Check model.config.")
    if len(sections) > MOST_SECTIONS:
        raise InputError(f"{path} has more than {MOST_SECTIONS} sections, the limit.")
    return sections
