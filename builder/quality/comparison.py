"""Running a lowered model beside the float one."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import onnx_graphsurgeon as gs

from builder.data.feeds import Group, groups, load_feed
from builder.data.samples import Samples
from builder.graph.session import Session, Tensors, in_parallel
from builder.precision.decisions import Decisions
from builder.precision.lowering import lower
from builder.precision.simulation import simulate
from builder.quality.classes import ClassJudge, centred_log_probabilities
from builder.quality.detections import DetectionJudge
from builder.quality.gross import GrossJudge
from builder.quality.judge import Judge, Tally, add
from builder.quality.outputs import OutputJudge
from builder.quality.rows import RowJudge, gives_rows
from builder.recipe.schema import Head
from builder.tensors import Interface, TensorSpec, is_classifier


def judge_for(model: Interface, head: Head | None, generated: bool = False) -> Judge:
    pictures = any(spec.image for spec in model.inputs)
    if head:
        judge = DetectionJudge(model, head)
        return GrossJudge(judge.log_scores) if generated and pictures else judge
    if gives_rows(model):
        return RowJudge()
    if is_classifier(model):
        return GrossJudge(centred_log_probabilities) if generated else ClassJudge()
    return OutputJudge()


def simulated(graph: gs.Graph, decisions: Decisions) -> gs.Graph:
    """A copy of the float graph that computes what its engine will."""
    copy = graph.copy()
    lower(copy, decisions)
    return simulate(copy)


def total(tallies: Sequence[Tally]) -> Tally:
    return reduce(add, tallies, {})


class Comparison:
    """The float model's answers on a few samples, for any number of variants to be held against."""

    def __init__(
        self, graph: gs.Graph, inputs: Sequence[TensorSpec], judge: Judge, samples: Samples
    ) -> None:
        self.graph, self.inputs, self.judge = graph, inputs, judge
        self.groups: list[Group] = list(groups(samples, inputs))
        run = Session(graph)
        self.references = self._each(lambda index, feeds: judge.reference(run(feeds)))

    def feeds(self, index: int) -> Tensors:
        return load_feed(self.groups[index], self.inputs).tensors

    def tallies(self, decisions: Decisions) -> list[Tally]:
        run = Session(simulated(self.graph, decisions))
        return self._each(lambda i, feeds: self.judge.compare(self.references[i], run(feeds)))

    def worst_first(self, decisions: Decisions) -> tuple[float, list[int]]:
        """The drop over all samples, and their indices from the most harmed to the least."""
        tallies, judge = self.tallies(decisions), self.judge
        order = sorted(range(len(tallies)), key=lambda index: -judge.evidence(tallies[index]))
        return judge.drop(total(tallies)), order

    def drop(self, decisions: Decisions) -> float:
        return self.judge.drop(total(self.tallies(decisions)))

    def _each(self, work: Callable[[int, Tensors], Any]) -> list[Any]:
        return list(in_parallel(lambda i: work(i, self.feeds(i)), range(len(self.groups))))
