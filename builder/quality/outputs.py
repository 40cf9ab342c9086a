"""The judge of a model whose task is unknown."""

import numpy as np
from numpy.typing import NDArray

from builder.graph.session import Tensors
from builder.quality.judge import NOT_FINITE, Judge, Tally, add

_MOST_CHANNELS = 4096
_FEWEST_VALUES = 16


class OutputJudge(Judge):
    """Each output by itself and channel by channel, so that large values hide no small ones."""

    task = "tensors"

    def compare(self, reference: Tensors, outputs: Tensors) -> Tally:
        tally: Tally = {}
        for name, expected in reference.items():
            found = outputs[name]
            if found.shape != expected.shape:
                tally[f"wrong/{name}"], tally[f"count/{name}"] = 1, 1
            elif expected.dtype.kind != "f":
                tally[f"wrong/{name}"] = np.count_nonzero(found != expected)
                tally[f"count/{name}"] = expected.size
            else:
                tally = add(tally, self._compare_floats(name, expected, found))
        return tally

    def _compare_floats(self, name: str, expected: NDArray, found: NDArray) -> Tally:
        defined = np.isfinite(expected)
        tally: Tally = {NOT_FINITE: np.count_nonzero(defined & ~np.isfinite(found))}
        expected = np.where(defined, expected, 0).astype(np.float64)
        errors = np.square(np.where(defined & np.isfinite(found), found, expected) - expected)
        energy = np.square(expected)
        tally[f"whole/{name}"] = np.array([errors.sum(), energy.sum()])
        for axis in {1, expected.ndim - 1} if expected.ndim > 1 else ():
            channels = expected.shape[axis]
            if 1 < channels <= _MOST_CHANNELS:
                others = tuple(other for other in range(expected.ndim) if other != axis)
                counts = np.full(channels, expected.size / channels)
                sums = np.stack([errors.sum(others), energy.sum(others), counts])
                tally[f"channels/{axis}x{channels}/{name}"] = sums
        return tally

    def by_output(self, tally: Tally) -> dict[str, float]:
        damages: dict[str, float] = {}
        for key, sums in tally.items():
            kind, _, name = key.partition("/")
            if kind == "wrong":
                damage = (sums / max(tally[f"count/{name}"], 1)) ** 2
            elif kind == "whole":
                damage = sums[0] / max(sums[1], 1e-30)
            elif kind == "channels" and sums[2, 0] >= _FEWEST_VALUES:
                name, (errors, energy, counts) = name.partition("/")[2], sums
                # A channel that is all but silent, as many are after a ReLU, has no scale to keep.
                floor = counts * min(0.01 * energy.sum() / counts.sum(), 0.01) + 1e-30
                damage = np.minimum(errors / np.maximum(energy, floor), 1).mean()
            else:
                continue
            damages[name] = max(damages.get(name, 0), float(damage))
        return damages

    def damage(self, tally: Tally) -> float:
        return max(self.by_output(tally).values(), default=0.0)

    def details(self, tally: Tally) -> dict[str, float]:
        return {f"error of {name}": damage**0.5 for name, damage in self.by_output(tally).items()}
