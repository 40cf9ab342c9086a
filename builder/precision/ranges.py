"""From a histogram to the magnitude at which a tensor is clipped."""

import numpy as np
from numpy.typing import NDArray

from builder.precision.statistics import Histogram
from builder.recipe.schema import Method, Precision

_LEVELS = 127
_ENTROPY_BINS = 2048
# Rounding errors have random signs and cancel in the next layer's sums. Clipping errors all pull
# one way, and fall on the strongest responses.
_CLIPPING_WEIGHT = 8


def choose_range(
    histogram: Histogram, method: Method, precision: Precision, percentile: float
) -> float:
    # FP8's rounding error is relative, so clipping buys it nothing.
    unclipped = method == "minmax" or (precision == "fp8" and method != "percentile")
    if unclipped or histogram.largest == 0:
        return histogram.largest
    lower, upper, counts = histogram.occupied()
    if method == "percentile":
        index = np.searchsorted(np.cumsum(counts), counts.sum() * percentile / 100)
        chosen = upper[min(int(index), len(upper) - 1)]
        return float(chosen if chosen > 1e-30 else histogram.largest)  # nearly all zeros
    if method == "mse":
        return _least_squared_error((lower + upper) / 2, counts, histogram.largest)
    return _least_divergence(lower, upper, counts, histogram.largest)


def _least_squared_error(values: NDArray, counts: NDArray, largest: float) -> float:
    limits = largest * np.geomspace(1, 1 / 256, 257)[:, None]
    rounding = np.minimum(values**2, (limits / _LEVELS) ** 2 / 12)
    errors = np.where(
        values > limits, _CLIPPING_WEIGHT * (values - limits) ** 2 + rounding, rounding
    )
    return float(limits[np.argmin((errors * counts).sum(axis=1)), 0])


def _least_divergence(lower: NDArray, upper: NDArray, counts: NDArray, largest: float) -> float:
    """TensorRT's entropy calibration: the clip whose 128 levels best keep the distribution."""
    edges = np.linspace(0, largest, _ENTROPY_BINS + 1)
    through = np.cumsum(counts)
    knots = np.stack([lower, upper], 1).ravel(), np.stack([through - counts, through], 1).ravel()
    bins = np.diff(np.interp(edges, *knots))
    bins[0] = bins[1]  # ReLU's zeros are exact at any range, and would outweigh all else
    best, least = _ENTROPY_BINS, np.inf
    for end in range(_LEVELS + 1, _ENTROPY_BINS + 1, 8):
        kept = bins[:end]
        reference = kept.copy()
        reference[-1] += bins[end:].sum()
        level = np.arange(end) * (_LEVELS + 1) // end
        present = reference > 0
        spread = np.bincount(level, kept) / np.maximum(np.bincount(level, present), 1)
        p, q = reference[present], np.maximum(spread[level][present], 1e-9)
        divergence = np.sum(p / p.sum() * np.log(p / p.sum() / (q / q.sum())))
        if divergence <= least and kept.sum() >= 0.9 * bins.sum():
            best, least = end, divergence
    return float(edges[best])
