"""How far one model's answers are from another's, in the task's own terms and with no labels.

A judge reduces the float model's outputs to a small reference, and compares other outputs with it
into a tally of sums. Tallies add up over samples; `drop` is 0 for equal answers and at most 1.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from builder.data.samples import Samples
from builder.graph.session import Tensors
from builder.quality.measurement import Measurement

Tally = dict[str, Any]
NOT_FINITE = "not finite"


def add(total: Tally, part: Tally) -> Tally:
    return {key: total.get(key, 0) + part.get(key, 0) for key in total | part}


class Judge(ABC):
    task: str

    def reference(self, outputs: Tensors) -> Any:
        return outputs

    @abstractmethod
    def compare(self, reference: Any, outputs: Tensors) -> Tally: ...

    @abstractmethod
    def damage(self, tally: Tally) -> float:
        """A measure in which the errors of separate layers add up."""

    def evidence(self, tally: Tally) -> float:
        """How much one sample has to say about which layers are at fault."""
        return self.drop(tally)

    def from_damage(self, damage: float) -> float:
        return float(np.sqrt(damage))

    def drop(self, tally: Tally) -> float:
        drop = self.from_damage(self.damage(tally))
        return drop if drop <= 1 and not tally.get(NOT_FINITE) else 1.0

    def details(self, tally: Tally) -> dict[str, float]:
        return {}

    def measurement(self, tally: Tally, samples: Samples) -> Measurement:
        details = {name: round(value, 6) for name, value in self.details(tally).items()}
        drop, finite = float(f"{self.drop(tally):.6g}"), not tally.get(NOT_FINITE)
        return Measurement(self.task, drop, finite, len(samples.items), samples.generated, details)
