"""One pass over the samples, into histograms that serve every method and precision.

A bin is a float's own exponent and top 7 mantissa bits. That needs no range in advance, and counts
are integers, so the result does not depend on the order or grouping of the samples.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from builder.data.feeds import Group, Tensors, groups, load_feed
from builder.data.samples import Samples
from builder.errors import InputError
from builder.graph.session import in_parallel
from builder.progress import track
from builder.tensors import TensorSpec

BINS = 2**15
FILE = "histograms.npz"
_COUNTED = 2**16  # values of one tensor of one sample, about; its largest is always exact
_STEPS = (1, 3, 7, 11, 13, 17, 23, 31)  # primes, so that they do not lock onto a column or channel


@dataclass
class Histogram:
    counts: NDArray  # of magnitudes, by bin
    largest: float

    def merge(self, other: "Histogram") -> None:
        self.counts += other.counts
        self.largest = max(self.largest, other.largest)

    def occupied(self) -> tuple[NDArray, NDArray, NDArray]:
        """The lower edges, upper edges and counts of the bins that hold anything."""
        bins = np.flatnonzero(self.counts).astype(np.uint32)
        lower, upper = (((bins + n) << 16).view(np.float32).astype(np.float64) for n in (0, 1))
        return lower, np.minimum(upper, self.largest), self.counts[bins].astype(np.float64)


def histogram_of(values: NDArray, seed: int) -> Histogram:
    """A large tensor is counted at intervals, from a start that differs from sample to sample."""
    flat = np.ascontiguousarray(values, np.float32).reshape(-1)
    largest = np.float32(max(flat.max(initial=0), -flat.min(initial=0)))
    usable = (step for step in _STEPS if step == 1 or flat.size % step)
    step = max(step for step in usable if step == 1 or step * _COUNTED <= flat.size)
    bins = (flat.view(np.uint32)[seed % step :: step] >> 16) & (BINS - 1)
    counts = np.bincount(bins, minlength=BINS) * step
    top = (largest.view(np.uint32) >> 16) & (BINS - 1)
    counts[top] = max(counts[top], 1)
    return Histogram(counts, float(largest))


def collect(
    run: Callable[[Tensors], Tensors],
    names: Sequence[str],
    samples: Samples,
    inputs: Sequence[TensorSpec],
) -> dict[str, Histogram]:
    """`run` returns those of `names` that are not the model's inputs."""

    def observe(group: Group) -> dict[str, Histogram]:
        feeds = load_feed(group, inputs).tensors
        tensors = feeds | run(feeds)
        found = {name: histogram_of(tensors[name], group[0].seed) for name in names}
        for name, histogram in found.items():
            if not np.isfinite(histogram.largest):
                raise InputError(
                    f"The float model itself overflows, in '{name}', on {group[0].path}. "
                    "Check that sample, and the recipe's pre-processing."
                )
        return found

    totals = {name: Histogram(np.zeros(BINS, np.int64), 0.0) for name in names}
    batches = list(groups(samples, inputs))
    with track("observe", len(batches)) as advance:
        for found in in_parallel(observe, batches):
            for name, histogram in found.items():
                totals[name].merge(histogram)
            advance(1)
    return totals


def save_histograms(histograms: dict[str, Histogram], folder: Path) -> None:
    np.savez_compressed(
        folder / FILE,
        names=np.array(list(histograms), str),
        counts=np.array([histogram.counts for histogram in histograms.values()]),
        largest=np.array([histogram.largest for histogram in histograms.values()]),
    )


def load_histograms(folder: Path) -> dict[str, Histogram]:
    with np.load(folder / FILE) as stored:
        rows = zip(stored["names"], stored["counts"], stored["largest"], strict=True)
        return {str(name): Histogram(counts, float(largest)) for name, counts, largest in rows}
