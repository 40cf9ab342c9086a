"""From samples to ranges, and to the layers that stay in float."""

from dataclasses import dataclass, field
from pathlib import Path

from builder.backend.cuda import Gpu
from builder.backend.toolchain import Toolchain
from builder.data.samples import Samples
from builder.precision.calibration import Calibration
from builder.recipe.schema import Head, Layers, Method, Precision
from builder.steps.model import FloatModel, open_model
from builder.store.cache import Entry
from builder.tensors import TensorSpec, shapes_at

_TUNING_SAMPLES = {"detection": 16}  # one picture holds many boxes, but only one class
_MOST_TUNING_SAMPLES = 64


@dataclass(frozen=True)
class Accelerator:
    toolchain: Toolchain
    gpu: Gpu
    required: bool


@dataclass(frozen=True)
class Choice:
    kept: Layers = Layers()
    damages: dict[str, float] = field(default_factory=dict)  # by layer, where they were measured


@dataclass(frozen=True)
class Coverage:
    ranges: dict[str, float]
    missing: tuple[str, ...]


def observe(
    folder: Path,
    model: Entry[FloatModel],
    inputs: tuple[TensorSpec, ...],
    samples: Samples,
    accelerator: Accelerator | None,
) -> None:
    from builder.precision.observation import observe_graph

    graph, _ = open_model(model, inputs)
    observe_graph(folder, graph, inputs, samples, accelerator)


def choose(
    folder: Path, observed: Entry[None], precision: Precision, method: Method, percentile: float
) -> dict[str, float]:
    from builder.precision.ranges import choose_range
    from builder.precision.statistics import load_histograms

    return {
        name: float(f"{choose_range(histogram, method, precision, percentile):.7g}")
        for name, histogram in load_histograms(observed.folder).items()
    }


def adopt(
    folder: Path, model: Entry[FloatModel], inputs: tuple[TensorSpec, ...], foreign: Calibration
) -> Coverage:
    from builder.precision.decisions import observable_tensors

    wanted = observable_tensors(open_model(model, inputs)[0])
    ranges = {name: foreign.ranges[name] for name in wanted if name in foreign.ranges}
    return Coverage(ranges, tuple(name for name in wanted if name not in ranges))


def recover(
    folder: Path,
    model: Entry[FloatModel],
    inputs: tuple[TensorSpec, ...],
    head: Head | None,
    samples: Samples,
    precision: Precision,
    ranges: dict[str, float],
    pins: Layers,
    max_drop: float | None,
) -> Choice:
    from builder.graph.trace import trace
    from builder.precision import recovery
    from builder.precision.layers import weighted_layers
    from builder.quality.comparison import Comparison, judge_for
    from builder.quality.measurement import limit_for

    graph, interface = open_model(model, inputs)
    judge = judge_for(interface, head)
    tuning = samples.first(_TUNING_SAMPLES.get(judge.task, _MOST_TUNING_SAMPLES))
    found = recovery.recover(
        Comparison(graph, inputs, judge, tuning),
        weighted_layers(graph, trace(graph, shapes_at("opt", inputs))),
        precision,
        pins,
        ranges,
        limit_for(judge.task, precision, max_drop),
    )
    return Choice(found.kept, {suspect.layer: suspect.damage for suspect in found.sensitivity})
