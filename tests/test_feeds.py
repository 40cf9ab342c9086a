import gc
import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

from builder.data.feeds import load_feed
from builder.data.samples import Sample
from builder.tensors import TensorSpec
from tests.support import noise


class Litter:
    """Collecting it lets another thread run, and leaves more of it while it is `wanted`."""

    def __init__(self, wanted):
        self.cycle, self.wanted = self, wanted

    def __del__(self):
        time.sleep(1e-5)
        if self.wanted:
            Litter(self.wanted)


def test_threads_read_arrays_while_garbage_is_collected():
    values = noise(3, 4)
    np.save("x.npy", values)
    sample = Sample(hashlib.sha256(Path("x.npy").read_bytes()).hexdigest(), "x.npy")
    spec = TensorSpec("x", "float32", *[(1, 3, 4)] * 3, batched=True)

    def read(depth):
        return read(depth - 1) if depth else load_feed([sample], [spec]).tensors["x"]

    thresholds, wanted = gc.get_threshold(), [True]
    gc.set_threshold(5)
    Litter(wanted)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(read, list(range(8)) * 50))
    finally:
        wanted.clear()
        gc.set_threshold(*thresholds)
    assert_array_equal(np.concatenate(found), [values] * len(found))
