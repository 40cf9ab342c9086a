"""Keeping the most damaging layers in a higher precision, as few as will do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from builder.precision.decisions import Decisions, decide
from builder.precision.layers import Layer
from builder.precision.sensitivity import Suspect, scan
from builder.progress import log, track
from builder.quality.comparison import Comparison
from builder.recipe.schema import QUANTIZED, Layers, Precision

# Layers are chosen on other samples than the check's, so aim this far inside its limit.
_MARGIN = 0.5  # of damage
_NEGLIGIBLE = 0.1  # of the limit's damage
_GROSS = 0.3
_CHEAP_SHARE = 0.19  # of all MACs
_CHEAP_RETURN = 0.8  # a layer's share of the damage, over its share of the MACs


@dataclass(frozen=True)
class Recovery:
    kept: Layers = Layers()  # beyond the recipe's pins
    sensitivity: tuple[Suspect, ...] = ()


def recover(
    comparison: Comparison,
    layers: Sequence[Layer],
    precision: Precision,
    pins: Layers,
    ranges: dict[str, float],
    limit: float,
) -> Recovery:
    judge = comparison.judge

    def decisions(kept: Layers) -> Decisions:
        return decide(comparison.graph, precision, pins + kept, ranges)

    def within(drop: float, share: float) -> bool:
        return drop <= limit * judge.from_damage(share)

    drop, worst_first = comparison.worst_first(decisions(Layers()))
    quantizing = precision in QUANTIZED
    if within(drop, _NEGLIGIBLE if quantizing else _MARGIN):
        return Recovery()
    float32: tuple[str, ...] = ()
    if quantizing and drop > _GROSS:  # perhaps FP16 itself is at fault
        float32 = recover(comparison, layers, "fp16", pins, {}, _GROSS).kept.fp32

    def keeping(suspects: Sequence[Suspect]) -> Layers:
        if quantizing:
            return Layers(float32, tuple(sorted(suspect.layer for suspect in suspects)))
        return Layers(tuple(sorted(node for suspect in suspects for node in suspect.nodes)))

    suspects = scan(comparison, decisions(keeping([])), layers, worst_first)
    all_macs = sum(layer.macs for layer in layers)
    ranked = sorted(suspects, key=lambda s: -s.damage / (s.macs + all_macs / 1000 + 1))
    cheap = _cheap_improvements(ranked, all_macs) if quantizing else []
    rest = [suspect for suspect in ranked if suspect not in cheap]
    # With every layer kept, the engine is not what was asked for. Only an overflow excuses that.
    if rest and (quantizing or judge.from_damage(rest[-1].damage) < _GROSS):
        rest.pop()
    drops: dict[int, float] = {}

    def drop_with(count: int) -> float:
        if count not in drops:
            advance(1)
            drops[count] = comparison.drop(decisions(keeping(cheap + rest[:count])))
        return drops[count]

    with track("find the fewest layers to keep") as advance:
        count = _fewest(len(rest), lambda count: within(drop_with(count), _MARGIN))
        if count is None:
            count = _fewest(len(rest), lambda count: drop_with(count) <= limit) or 0
    chosen = cheap + rest[:count]
    log.info("recovery: %d layers kept, drop %.4f to %.4f", len(chosen), drop, drops[count])
    return Recovery(keeping(chosen), tuple(ranked))


def _cheap_improvements(ranked: list[Suspect], all_macs: int) -> list[Suspect]:
    all_damage = sum(suspect.damage for suspect in ranked)
    chosen, spent = [], 0
    for suspect in ranked[:-1]:
        worthwhile = suspect.damage * all_macs > _CHEAP_RETURN * suspect.macs * all_damage
        noticeable = suspect.damage > 0.002 * all_damage
        if worthwhile and noticeable and spent + suspect.macs <= _CHEAP_SHARE * all_macs:
            chosen.append(suspect)
            spent += suspect.macs
    return chosen


def _fewest(most: int, suffices: Callable[[int], bool]) -> int | None:
    """The least count that suffices, if any does, trying small ones first."""
    failing, count = -1, 0
    while not suffices(count):
        if count == most:
            return None
        failing, count = count, min(max(2 * count, 1), most)
    while count - failing > 1:
        middle = (failing + count) // 2
        failing, count = (failing, middle) if suffices(middle) else (middle, count)
    return count
