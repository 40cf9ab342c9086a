"""One sample picture as the check leaves it for the report."""

from dataclasses import dataclass

GALLERY = "gallery.json"


@dataclass(frozen=True)
class Exhibit:
    jpeg: str  # in base 64
    boxes: dict[str, tuple[tuple[float, ...], ...]]  # corners as fractions, score, class
