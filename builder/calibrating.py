"""Where a quantized build's ranges come from: a calibration file, or samples."""

from collections.abc import Callable
from dataclasses import dataclass, field

from builder.backend.toolchain import Toolchain, first_gpu
from builder.datasets import Datasets
from builder.errors import InputError, listing
from builder.locations import local_path
from builder.precision.calibration import Basis, Calibration, Origin, read_calibration
from builder.progress import log
from builder.recipe.schema import Head, Layers, Recipe
from builder.records import to_json, to_plain
from builder.sources import ModelSource
from builder.steps.model import FloatModel
from builder.steps.precision import Accelerator, Choice, Coverage, adopt, choose, observe, recover
from builder.store.atomic import write_atomically
from builder.store.cache import Entry, Store, identity
from builder.store.digests import digest_of
from builder.tensors import TensorSpec


@dataclass(frozen=True)
class Subject:
    """The model that is being built, as the steps after `shape` see it."""

    source: ModelSource
    model: Entry[FloatModel]
    inputs: tuple[TensorSpec, ...]
    head: Head | None  # only what decides its boxes and scores
    pins: Layers


@dataclass(frozen=True)
class Calibrated:
    calibration: Calibration
    damages: dict[str, float] = field(default_factory=dict)
    is_new: bool = False  # and so belongs in the recipe's calibration file


def calibrate(
    store: Store, recipe: Recipe, subject: Subject, data: Datasets, toolchain: Toolchain
) -> Calibrated:
    settings, basis = recipe.calibrator, _basis(recipe, subject)
    recovering = recipe.validation.enabled and not recipe.standin
    recovery = digest_of(identity([subject.head, recipe.layers, recipe.validation.max_drop]))[:16]
    stored = _stored(recipe)
    if stored and stored.made_from is None:
        return Calibrated(
            store.run(adopt, subject.model, subject.inputs, stored).derive(_covering(recipe))
        )
    stale = _differences(stored.made_from.basis, basis) if stored and stored.made_from else None
    if stored and (origin := stored.made_from) and not stale:
        samples = data.calibration(fetch=False)
        same_samples = samples is None or samples.digest == origin.samples_sha256
        if samples is None or (same_samples and (origin.recovery == recovery or not recovering)):
            return Calibrated(stored)
    try:
        samples = data.calibration(fetch=True)
    except InputError as error:
        raise _no_data(recipe, stale, f" {error}") from error
    if samples is None:
        raise _no_data(recipe, stale, "")
    if stored:
        log.info(
            "%s is stale (%s)", recipe.cache.calibration, listing(stale or ["samples or limits"])
        )
    model, inputs = subject.model, subject.inputs
    observed = store.run(observe, model, inputs, samples, _accelerator(recipe, toolchain))
    chosen = store.run(choose, observed, recipe.precision, settings.method, basis.percentile or 100)
    ranges, choice = chosen.result, Choice()
    if recovering:
        limits = subject.pins, recipe.validation.max_drop
        arguments = model, inputs, subject.head, samples, recipe.precision, ranges, *limits
        choice = store.run(recover, *arguments).result
    origin = Origin(basis, len(samples.items), samples.digest, recovery if recovering else None)
    # One file holds one precision, and trying another must not cost the committed one.
    is_new = bool(recipe.cache.calibration) and "precision" not in (stale or ())
    calibration = Calibration(made_from=origin, kept=choice.kept, ranges=ranges)
    return Calibrated(calibration, choice.damages, is_new and not recipe.standin)


def _covering(recipe: Recipe) -> Callable[[Coverage], Calibration]:
    def accept(coverage: Coverage) -> Calibration:
        file, found = recipe.cache.calibration, len(coverage.ranges)
        needed = found + len(coverage.missing)
        counts = f"{file} covers {found} of the {needed} tensors that need a range"
        if not found:
            raise InputError(
                f"{counts}, such as {listing(coverage.missing, 3)}: it was made for another model. "
                "Remove cache.calibration, and give calibrator.data."
            )
        log.info("%s%s", counts, "; layers without one stay in FP16" if coverage.missing else "")
        return Calibration(ranges=coverage.ranges)

    return accept


def keep_calibration(recipe: Recipe, calibrated: Calibrated | None) -> None:
    """Only once it has passed the check."""
    if calibrated and calibrated.is_new and recipe.cache.calibration:
        write_atomically(local_path(recipe.cache.calibration), to_json(calibrated.calibration))
        log.info("wrote %s", recipe.cache.calibration)


def _basis(recipe: Recipe, subject: Subject) -> Basis:
    settings = recipe.calibrator
    return Basis(
        subject.source.sha256,
        recipe.outputs,
        {spec.name: spec.opt[spec.batched :] for spec in subject.inputs},
        {spec.name: spec.image for spec in subject.inputs if spec.image},
        recipe.precision,
        settings.method,
        settings.percentile if settings.method == "percentile" else None,
    )


def _stored(recipe: Recipe) -> Calibration | None:
    if recipe.standin or not recipe.cache.calibration:
        return None
    path = local_path(recipe.cache.calibration)
    return read_calibration(path) if path.exists() else None


def _differences(stored: Basis, wanted: Basis) -> list[str]:
    before, after = to_plain(stored), to_plain(wanted)
    # A plan knows no inputs until the model has been parsed.
    unknown = () if wanted.sizes else ("sizes", "preprocessing")
    return [name for name in after if before[name] != after[name] and name not in unknown]


def _no_data(recipe: Recipe, stale: list[str] | None, cause: str) -> InputError:
    file = recipe.cache.calibration
    if stale:
        situation = f"{file} is stale: it was made for other {listing(stale)}."
    elif file:
        situation = f"cache.calibration is {file}, which does not exist yet."
    else:
        situation = f"precision={recipe.precision} needs real samples, or a calibration file."
    remedy = " Set calibrator.data to a folder of samples, or cache.calibration to a current file."
    return InputError(situation + (cause or remedy))


def _accelerator(recipe: Recipe, toolchain: Toolchain) -> Accelerator | None:
    device, gpu = recipe.calibrator.device, first_gpu()
    obstacle = toolchain.cannot_run(gpu)
    if device == "cuda" and obstacle:
        raise InputError(f"calibrator.device is cuda, but {obstacle}. Use auto or cpu.")
    # Standard TensorRT takes longer to build the observing engine than any CPU takes to observe.
    if (
        gpu is None
        or obstacle
        or device == "cpu"
        or (device, toolchain.backend) == ("auto", "tensorrt")
    ):
        return None
    return Accelerator(toolchain, gpu, required=device == "cuda")
