"""A build, step by step."""

from dataclasses import replace

from builder.backend.compile import Options
from builder.backend.toolchain import choose_toolchain, first_gpu
from builder.calibrating import Subject, calibrate
from builder.checking import Checker
from builder.datasets import Datasets
from builder.manifest import ENGINE, Checks
from builder.publishing import Findings, Publication
from builder.recipe.compose import Job
from builder.recipe.schema import QUANTIZED, Head, Layers, Nms
from builder.recipe.shapes import engine_inputs, input_requests, model_inputs, requested_batch
from builder.sizes import parse_size
from builder.sources import locate_model, with_class_names
from builder.steps.checks import check_engine
from builder.steps.engine import Lowering, assemble, compile, load
from builder.steps.model import parse, pin, rewrite, shape
from builder.store.cache import Store, identity
from builder.store.digests import digest_of


def build(job: Job, store: Store) -> Publication:
    """Everything short of publishing, so that a plan can follow the same path."""
    recipe = with_class_names(job.recipe)
    toolchain, gpu = choose_toolchain(store, recipe), first_gpu()
    options = Options(parse_size(recipe.engine.workspace, "workspace"), recipe.precision == "tf32")
    data, batch, head = (
        Datasets(store, recipe, job.sources),
        requested_batch(recipe),
        _unnamed(recipe.head),
    )
    judged_head = head and replace(head, format="boxes")
    nms = recipe.nms if head and head.format == "detections" else None

    source = locate_model(store, recipe)
    data.record("model", source.sha256)
    parsed = store.run(parse, source, input_requests(recipe), recipe.outputs)
    model = store.run(rewrite, parsed)
    inputs = parsed.derive(lambda facts: model_inputs(facts.inputs, recipe))
    store.run(shape, model, inputs, batch, judged_head)
    pins = store.run(pin, model, recipe.layers).result if recipe.layers != Layers() else Layers()
    subject = Subject(source, model, inputs, judged_head, pins)

    calibrated, lowering = None, Lowering(recipe.precision, pins, {})
    if recipe.precision in QUANTIZED and not parsed.result.quantized:
        calibrated = calibrate(store, recipe, subject, data, toolchain)
        chosen = calibrated.calibration
        if recipe.cache.calibration:
            data.record("cache.calibration", digest_of(identity([chosen.kept, chosen.ranges])))
        lowering = Lowering(recipe.precision, pins + chosen.kept, chosen.ranges)
    checker, checks = None, Checks(engine_not_run=toolchain.cannot_run(gpu, recipe.precision))
    if recipe.validation.enabled:
        checker = Checker(store, recipe, parsed, subject, data, lowering.ranges)
        lowering, measured = checker.passing(lowering)
        checks = replace(checks, graph=measured)

    buffers = parsed.derive(lambda facts: engine_inputs(facts.inputs, recipe))
    graph = store.run(assemble, model, inputs, batch, lowering, buffers, head, nms)
    publication = Publication(store, job, recipe, graph, options, toolchain)
    plan = publication.existing_engine()
    if plan is None:
        plan = publication.include(store.run(compile, graph, options, toolchain)).file(ENGINE)

    latency = None
    if gpu and not checks.engine_not_run:
        tensors = graph.result.tensors
        loaded = publication.include(store.run(load, plan, tensors, toolchain, gpu))
        latency = loaded.result
        if checker:
            trial = replace(checker.trial, head=head)
            # Ranges clip generated input, and that is no fault of the engine's.
            lowered = (model, lowering) if calibrated and trial.samples.generated else None
            arguments = trial, lowered, nms or Nms(), plan, tensors, loaded, toolchain, gpu
            checks = replace(
                checks, engine=checker.passing_engine(store.run(check_engine, *arguments))
            )

    return publication.of(Findings(plan, data.used, calibrated, lowering.kept, checks, latency))


def _unnamed(head: Head | None) -> Head | None:
    """Renaming a class changes no graph."""
    return head and replace(head, classes=head.class_count())
