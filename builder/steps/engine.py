"""From the float graph and its precision to the final graph, and to a plan."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from builder.backend.compile import Options, compile_plan
from builder.backend.cuda import Gpu
from builder.backend.toolchain import Toolchain, first_gpu
from builder.errors import InputError
from builder.manifest import ENGINE, GRAPH, LOG, RUNTIME_CACHE, Latency, LayerRecord
from builder.recipe.schema import QUANTIZED, Dimension, Head, Layers, Nms, Precision
from builder.steps.model import FloatModel, open_model, with_batch
from builder.store.cache import Entry
from builder.store.digests import SourceFile
from builder.tensors import Interface, TensorSpec, shapes_at


@dataclass(frozen=True)
class Lowering:
    precision: Precision
    kept: Layers
    ranges: dict[str, float]


@dataclass(frozen=True)
class FinalGraph:
    tensors: Interface
    layers: tuple[LayerRecord, ...]


def assemble(
    folder: Path,
    model: Entry[FloatModel],
    inputs: tuple[TensorSpec, ...],
    batch: Dimension,
    lowering: Lowering,
    buffers: tuple[TensorSpec, ...],
    head: Head | None,
    nms: Nms | None,
) -> FinalGraph:
    from builder.graph import attach
    from builder.graph.files import save
    from builder.graph.mish import spell_out_mish
    from builder.graph.trace import trace
    from builder.precision.decisions import decide
    from builder.precision.layers import weighted_layers
    from builder.precision.lowering import lower

    graph, interface = open_model(model, with_batch(inputs, batch))
    decisions = decide(graph, lowering.precision, lowering.kept, lowering.ranges)
    if lowering.precision in QUANTIZED and not decisions.quantized and not model.result.quantized:
        raise InputError(
            f"No layer of this model can be {lowering.precision}: each is pinned to float, has no "
            "range in the calibration file, or has no such kernel. Use precision=fp16."
        )
    layers = tuple(
        LayerRecord(layer.name, layer.node.op, decisions.precision_of(layer.node), layer.macs)
        for layer in weighted_layers(graph, trace(graph, shapes_at("opt", interface.inputs)))
    )
    lower(graph, decisions)
    spell_out_mish(graph)
    tensors = attach.assemble(graph, interface, buffers, head, nms)
    save(graph, folder, single_file=True)
    return FinalGraph(tensors, layers)


def compile(folder: Path, graph: Entry[FinalGraph], options: Options, toolchain: Toolchain) -> None:
    from builder.backend.child import in_child
    from builder.backend.gpus import claim_gpu

    gpu = first_gpu() if toolchain.backend == "tensorrt" else None
    arguments = graph.folder / GRAPH, folder / ENGINE, graph.result.tensors.inputs, options
    with claim_gpu(gpu) if gpu else nullcontext() as device:
        in_child(folder / LOG, device, compile_plan, *arguments, toolchain)


def load(
    folder: Path, plan: SourceFile, tensors: Interface, toolchain: Toolchain, gpu: Gpu
) -> Latency:
    """A plan that builds may still not load. This one does, and its kernels are saved."""
    from builder.backend.child import in_child
    from builder.backend.gpus import claim_gpu

    with claim_gpu(gpu) as device:
        return in_child(folder / LOG, device, _load, folder, plan.path, tensors, toolchain, gpu)


def _load(folder: Path, plan: Path, tensors: Interface, toolchain: Toolchain, gpu: Gpu) -> Latency:
    import statistics

    from builder.data.feeds import groups, load_feed
    from builder.data.samples import Samples
    from builder.runtime.engine import Engine

    engine = Engine(plan, toolchain.module, tensors)
    engine.run(load_feed(next(groups(Samples.generate(1), tensors.inputs)), tensors.inputs).tensors)
    milliseconds = statistics.median(engine.time(launches=20, repeats=7))
    if kernels := engine.kernels():
        (folder / RUNTIME_CACHE).write_bytes(kernels)
    return Latency(round(milliseconds, 4), gpu.name, engine.uses_cuda_graph)
