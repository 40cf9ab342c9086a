"""Confirming by a real run that repairing a baked-in batch did not mix the samples up."""

import numpy as np
import onnx_graphsurgeon as gs

from builder.data.feeds import load_feed
from builder.data.samples import Samples
from builder.errors import InputError, listing
from builder.graph.profile import set_profile
from builder.graph.session import Session
from builder.tensors import TensorSpec


def require_independent_samples(
    graph: gs.Graph, inputs: tuple[TensorSpec, ...], repaired: tuple[str, ...]
) -> None:
    paired = tuple(spec.with_batch((1, 2, 2)) if spec.batched else spec for spec in inputs)
    set_profile(graph, paired)
    run = Session(graph)
    feeds = load_feed(Samples.generate(2).items, paired).tensors
    batched = {spec.name for spec in inputs if spec.batched}
    singles = [
        run({name: v[[index]] if name in batched else v for name, v in feeds.items()})
        for index in range(2)
    ]
    for name, together in run(feeds).items():
        first, second = (single[name] for single in singles)
        axes = [axis for axis, size in enumerate(first.shape) if together.shape[axis] == 2 * size]
        apart = np.concatenate([first, second], axes[0]) if axes else first
        tolerance = 1e-3 * np.abs(np.nan_to_num(apart.astype(np.float64))).max(initial=0)
        if apart.shape != together.shape or not np.allclose(together, apart, 0, tolerance, True):
            raise InputError(
                f"The model has its batch baked into {listing(repaired, 6)}, and changing it "
                f"there mixes the samples of '{name}'. Export the model with a dynamic batch."
            )
