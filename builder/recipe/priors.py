"""The anchors of an SSD head. The defaults are those of TensorFlow's Object Detection API."""

import math
from dataclasses import dataclass
from typing import Literal

from builder.errors import InputError
from builder.records import to_plain

MOST_PRIORS = 1_000_000
MOST_FEATURE_MAPS = 16


@dataclass(frozen=True)
class Priors:
    sizes: tuple[float, ...] = (0.2, 0.95)  # the first map's and the last's, or one for each map
    aspect_ratios: tuple[float, ...] = (1.0, 2.0, 0.5, 3.0, 1 / 3)  # width over height
    # Each a side or [height, width]. Empty: six maps, from a sixteenth of the input and halving.
    feature_maps: tuple[int | tuple[int, ...], ...] = ()
    reduce_first: bool = True  # three boxes a cell in the first map, one of them small
    variances: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2)  # x, y, width, height
    activation: Literal["sigmoid", "softmax", "none"] = "sigmoid"  # from class outputs to scores

    def grids(self) -> list[tuple[int, ...]]:
        return [(size, size) if isinstance(size, int) else size for size in self.feature_maps]


def validate_priors(priors: Priors, key: str = "head.priors") -> None:
    def require(holds: bool, name: str, rule: str) -> None:
        if not holds:
            value = to_plain(getattr(priors, name))
            raise InputError(f"{key}.{name} is {value!s:.100}, but must be {rule}.")

    def positive(numbers: tuple[float, ...]) -> bool:
        return all(1e-6 <= number <= 1e6 for number in numbers)

    grids, ratios, sizes = priors.grids(), priors.aspect_ratios, priors.sizes
    paired = all(len(grid) == 2 and min(grid) >= 1 for grid in grids)
    rule = f"at most {MOST_FEATURE_MAPS} sizes of 1 or more, each a side or [height, width]"
    require(paired and len(grids) <= MOST_FEATURE_MAPS, "feature_maps", rule)
    fewest = 3 if priors.reduce_first else 1
    rule = f"{fewest} to 64 numbers above 0"
    require(fewest <= len(ratios) <= 64 and positive(ratios), "aspect_ratios", rule)
    count = sum(map(math.prod, grids)) * (len(ratios) + 1)
    require(count <= MOST_PRIORS, "feature_maps", f"small enough for {MOST_PRIORS} priors")
    rising = positive(sizes) and list(sizes) == sorted(sizes) and max(sizes, default=0) <= 4
    rule = "[smallest, largest] or one size for each feature map, rising, as fractions of the input"
    require(rising and len(sizes) in (2, len(grids) or 6), "sizes", rule)
    four = len(priors.variances) == 4 and positive(priors.variances)
    require(four, "variances", "four numbers above 0")
