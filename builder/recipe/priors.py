"""The anchors of an SSD head."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Priors:
    sizes: tuple[float, ...] = (0.2, 0.95)
    aspect_ratios: tuple[float, ...] = (1.0, 2.0, 0.5, 3.0, 1 / 3)
    feature_maps: tuple[int, ...] = (19, 10, 5, 3, 2, 1)


def validate_priors(priors: Priors) -> None:
    pass
