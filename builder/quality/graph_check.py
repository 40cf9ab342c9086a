"""The lowered graph against the float one, on the CPU, a sample at a time."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from builder.data.feeds import Group, groups, load_feed
from builder.data.images import Placement
from builder.data.labels import Labels, read_labels
from builder.data.samples import Samples
from builder.graph.session import Session, in_parallel
from builder.progress import track
from builder.quality.comparison import judge_for
from builder.quality.gallery import PICTURES, Gallery
from builder.quality.judge import NOT_FINITE, Tally, add
from builder.quality.measurement import Measurement
from builder.quality.scoring import Scorer
from builder.recipe.schema import Head
from builder.report.exhibit import Exhibit
from builder.tensors import Interface


@dataclass(frozen=True)
class _Examined:
    tally: Tally
    placements: list[Placement]
    predictions: dict[str, list[NDArray]]
    exhibits: list[Exhibit]


def check_graph(
    lowered: gs.Graph,
    reference: gs.Graph | None,
    model: Interface,
    head: Head | None,
    samples: Samples,
    labels: Labels | None,
) -> tuple[Measurement, list[Exhibit]]:
    """With no `reference`, look only for values that are not finite."""
    judge = judge_for(model, head, samples.generated)
    scorer = Scorer(model, head, read_labels(labels, samples)) if labels else None
    run_lowered, run_float = Session(lowered), Session(reference) if reference else None
    batches = list(groups(samples, model.inputs))
    gallery = Gallery(model, head) if head and not samples.generated else None

    def examine(group: Group) -> _Examined:
        feed = load_feed(group, model.inputs)
        found = run_lowered(feed.tensors)
        if run_float is None:
            faults = sum(not np.isfinite(values).all() for values in found.values())
            return _Examined({NOT_FINITE: faults}, [], {}, [])
        expected = run_float(feed.tensors)
        both = {"float": expected, "built": found}
        predictions = (
            {who: scorer.predict(values) for who, values in both.items()} if scorer else {}
        )
        tally = judge.compare(judge.reference(expected), found)
        shown = (
            [gallery.exhibit(group, feed, both)]
            if gallery and feed.placements and group in batches[:PICTURES]
            else []
        )
        return _Examined(tally, feed.placements, predictions, shown)

    tally: Tally = {}
    placements: list[Placement] = []
    predictions: dict[str, list[NDArray]] = {}
    exhibits: list[Exhibit] = []
    with track("check", len(batches)) as advance:
        for examined in in_parallel(examine, batches):
            tally = add(tally, examined.tally)
            exhibits += examined.exhibits
            placements += examined.placements
            for who, rows in examined.predictions.items():
                predictions.setdefault(who, []).extend(rows)
            advance(1)
    scores = {
        f"{who} {name}": round(value, 4)
        for who, rows in predictions.items()
        for name, value in (scorer.score(rows, placements) if scorer else {}).items()
    }
    return replace(judge.measurement(tally, samples), scores=scores), exhibits
