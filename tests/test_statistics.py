import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.data.samples import Samples
from builder.precision.lowering import scales_for
from builder.precision.ranges import choose_range
from builder.precision.statistics import collect, histogram_of
from builder.tensors import TensorSpec
from tests.support import noise

METHODS = ["mse", "entropy", "percentile", "minmax"]


def range_of(values, method, percentile=99.9):
    return choose_range(histogram_of(values, 0), method, "int8", percentile)


@given(st.lists(st.integers(1, 2999), max_size=5), st.randoms())
def test_histograms_merge_to_the_same_counts_in_any_order_and_grouping(cuts, random):
    values = noise(3000) * 10 ** np.linspace(-6, 6, 3000, dtype=np.float32)
    parts = [histogram_of(part, 0) for part in np.split(values, sorted(set(cuts)))]
    random.shuffle(parts)
    for part in parts[1:]:
        parts[0].merge(part)
    whole = histogram_of(values, 0)
    assert np.array_equal(parts[0].counts, whole.counts)
    assert parts[0].largest == whole.largest == abs(values).max()


def test_a_large_tensor_is_sampled_but_its_one_outlier_is_seen():
    values = noise(2_000_000)
    values[12345] = -500
    assert range_of(values, "minmax") == 500
    assert range_of(values, "percentile", 99) == pytest.approx(2.576, rel=0.02)


@pytest.mark.parametrize("method", ["mse", "entropy", "percentile"])
def test_a_heavy_tail_is_clipped(method):
    values = np.random.default_rng(0).laplace(size=600_000).astype(np.float32) ** 3
    assert np.percentile(abs(values), 95) < range_of(values, method) <= abs(values).max()
    assert range_of(noise(60_000), method) > 2.5


def test_mse_is_no_worse_than_not_clipping():
    values = np.random.default_rng(0).laplace(size=60_000).astype(np.float32)

    def error(limit):
        return np.mean(
            (np.clip(np.rint(values / limit * 127), -127, 127) * limit / 127 - values) ** 2
        )

    assert error(range_of(values, "mse")) < error(range_of(values, "minmax"))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("values", [[0, 0, 0], [3, 3, 3], [0] * 9999 + [2], [1e-42, 0], [1e30, 1]])
def test_degenerate_tensors_get_valid_scales(method, values):
    largest = range_of(np.float32(values), method)
    scale = scales_for(np.array(largest), "int8")
    assert 0 < scale < np.inf
    assert (largest > 0) == any(values)


def test_memory_does_not_grow_with_the_samples():
    inputs = (TensorSpec("x", "float32", *[(1, 2**16)] * 3, batched=True),)
    tracemalloc.start()
    found = collect(lambda feeds: {"y": feeds["x"] * 2}, ["x", "y"], Samples.generate(500), inputs)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found["y"].counts.sum() == 500 * 2**16
    assert peak < 500 * 2**18 / 4  # a quarter of what the inputs alone take
