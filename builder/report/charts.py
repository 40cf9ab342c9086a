"""Accuracy against cost, as coordinates for the templates to draw."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_TICKS = 4
_LABEL_HEIGHT, _LABEL_WIDTH = 0.065, 0.3  # as fractions of the plot


@dataclass(frozen=True)
class Variant:
    label: str
    precision: str
    drop: float | None
    engine_bytes: int | None
    milliseconds: float | None
    own: bool = False


@dataclass(frozen=True)
class Point:
    variant: Variant
    x: float  # from 0 to 1, as is y
    y: float
    label_y: float


@dataclass(frozen=True)
class Chart:
    title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    points: list[Point]


def trade_offs(variants: Sequence[Variant]) -> list[Chart]:
    costs: dict[str, Callable[[Variant], float | None]] = {
        "latency, ms": lambda variant: variant.milliseconds,
        "engine size, MiB": lambda variant: variant.engine_bytes and variant.engine_bytes / 2**20,
    }
    charts = []
    for title, cost in costs.items():
        shown = [(v, x, v.drop) for v in variants if (x := cost(v)) and v.drop is not None]
        if shown:
            charts.append(_chart(title, shown))
    return charts


def _chart(title: str, shown: list[tuple[Variant, float, float]]) -> Chart:
    x_end, x_ticks = _axis(max(cost for _, cost, _ in shown))
    y_end, y_ticks = _axis(max(drop for _, _, drop in shown))
    points: list[Point] = []
    for variant, cost, drop in sorted(shown, key=lambda row: row[2]):
        x, y = cost / x_end, drop / y_end
        below = [p.label_y + _LABEL_HEIGHT for p in points if abs(p.x - x) < _LABEL_WIDTH]
        points.append(Point(variant, x, y, max([y + _LABEL_HEIGHT / 2, *below])))
    return Chart(title, x_ticks, y_ticks, points)


def _axis(largest: float) -> tuple[float, list[tuple[float, str]]]:
    """From 0 to a round number."""
    rough = max(largest, 1e-9) * 1.1 / _TICKS
    power = 10 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 2.5, 5, 10) if factor * power >= rough)
    return step * _TICKS, [(tick / _TICKS, f"{tick * step:.3g}") for tick in range(_TICKS + 1)]
