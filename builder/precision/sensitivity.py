"""How much each layer's lower precision, by itself, harms the model's answers.

The graph is cut into one segment per layer, and each segment is loaded once in float and once
lowered. Trying a layer then reruns only the segments after it, and loads nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx_graphsurgeon as gs

from builder.graph.edit import sources
from builder.graph.session import Session, Tensors, in_parallel, is_huge
from builder.precision.decisions import Decisions
from builder.precision.layers import Layer, is_weighted
from builder.progress import track
from builder.quality.comparison import Comparison, simulated
from builder.quality.judge import NOT_FINITE, Tally, add

_SCAN_MACS = 3e11  # some seconds of a small CPU
_MOST_SCANNED = 32
_CALL_MACS = 3e6  # what calling a segment costs, beyond its arithmetic
OVERFLOW = 1e6  # the damage of a layer that gives infinities


@dataclass(frozen=True)
class Suspect:
    layer: str
    nodes: tuple[str, ...]  # the layer and what follows it, up to the next
    macs: int
    damage: float


def scan(
    comparison: Comparison, decisions: Decisions, layers: Sequence[Layer], worst_first: list[int]
) -> list[Suspect]:
    """The layers that `decisions` lowers most, tried on as many of `worst_first` as time allows."""
    judge, macs = comparison.judge, {layer.name: layer.macs for layer in layers}
    segments = _segments(comparison.graph)
    lowered = decisions.quantized or decisions.halves.keys()
    tried = [i for i, part in enumerate(segments) if any(n.name in lowered for n in part.nodes)]
    huge = is_huge(comparison.graph)
    plain = [Session(part, False, huge) for part in segments]
    variants = {i: Session(_variant(segments[i], decisions), False, huge) for i in tried}
    cost = len(tried) * (sum(macs.values()) + len(segments) * _CALL_MACS) / 2
    scanned = worst_first[: min(max(round(_SCAN_MACS / max(cost, 1)), 1), _MOST_SCANNED)]
    outputs = [tensor.name for tensor in comparison.graph.outputs]
    last_use = {name: index for index, run in enumerate(plain) for name in run.inputs}
    last_use |= dict.fromkeys(outputs, len(plain))

    def attempt(start: int, exact: Tensors, sample: int) -> Tally:
        changed = variants[start](exact)
        for index in range(start + 1, len(plain)):
            if not changed.keys().isdisjoint(plain[index].inputs):
                changed |= plain[index](exact | changed)
                changed = {name: v for name, v in changed.items() if last_use[name] > index}
        results = exact | changed
        return judge.compare(comparison.references[sample], {n: results[n] for n in outputs})

    tallies: dict[int, Tally] = {index: {} for index in tried}
    with track("find sensitive layers", len(scanned) * len(tried)) as advance:
        for sample in scanned:
            exact = comparison.feeds(sample)
            for run in plain:
                exact |= run(exact)
            results = in_parallel(lambda start: attempt(start, exact, sample), tried)  # noqa: B023
            for index, tally in zip(tried, results, strict=True):
                tallies[index] = add(tallies[index], tally)
                advance(1)
    return [
        Suspect(
            segments[index].name,
            tuple(node.name for node in segments[index].nodes),
            macs.get(segments[index].name, 0),
            OVERFLOW if tally.get(NOT_FINITE) else min(judge.damage(tally), OVERFLOW),
        )
        for index, tally in tallies.items()
    ]


def _variant(segment: gs.Graph, decisions: Decisions) -> gs.Graph:
    own = [edge for edge in decisions.edges if edge.layer == segment.name]
    return simulated(segment, replace(decisions, edges=own))


def _segments(graph: gs.Graph) -> list[gs.Graph]:
    """Each node goes with the latest layer that it depends on. A segment is named for its first."""
    members: list[list[gs.Node]] = [[]]
    home: dict[str, int] = {}
    for node in graph.nodes:
        index = max((home.get(tensor.name, 0) for tensor in sources(node)), default=0)
        if is_weighted(node):
            index = len(members)
            members.append([])
        members[index].append(node)
        home |= {tensor.name: index for tensor in node.outputs}
    crossing = {tensor.name for tensor in graph.outputs}
    for index, nodes in enumerate(members):
        crossing |= {t.name for n in nodes for t in sources(n) if home.get(t.name, -1) != index}
    segments = []
    for index, nodes in enumerate(members):
        read = {t.name: t for node in nodes for t in sources(node) if isinstance(t, gs.Variable)}
        inputs = [tensor for name, tensor in read.items() if home.get(name, -1) != index]
        outputs = [t for node in nodes for t in node.outputs if t.name in crossing]
        if nodes:
            segments.append(
                gs.Graph(nodes, inputs, outputs, nodes[0].name, opset=graph.opset).copy()
            )
    return segments
