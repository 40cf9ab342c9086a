"""Holding a build to its check: measuring, recovering where data allows, and refusing."""

from dataclasses import replace
from pathlib import Path

from builder.calibrating import Subject
from builder.datasets import Datasets
from builder.errors import AccuracyError, InputError, listing
from builder.quality.measurement import Measurement
from builder.recipe.schema import QUANTIZED, Recipe
from builder.report.exhibit import GALLERY
from builder.steps.checks import Trial, blame, check
from builder.steps.engine import Lowering
from builder.steps.model import FloatModel
from builder.steps.precision import recover
from builder.store.cache import Entry, Store


def require_cpu_steps(recipe: Recipe, model: FloatModel) -> None:
    blocked = ["the check (set validation.enabled=false)"] if recipe.validation.enabled else []
    if recipe.precision in QUANTIZED and not model.quantized and not recipe.cache.calibration:
        blocked.append("calibration (give TensorRT's own cache in cache.calibration)")
    if model.custom and blocked:
        raise InputError(
            f"Only TensorRT can run {listing(model.custom)}, so the steps that run the model on "
            f"the CPU cannot: {listing(blocked)}. Or cut the graph before them with outputs."
        )


class Checker:
    def __init__(
        self,
        store: Store,
        recipe: Recipe,
        parsed: Entry[FloatModel],
        subject: Subject,
        data: Datasets,
        ranges: dict[str, float],
    ) -> None:
        self._store, self._recipe, self._subject, self._data = store, recipe, subject, data
        tensors = [spec.name for spec in subject.inputs if not spec.image]
        samples, self._labels = data.validation({n: ranges[n] / 3 for n in tensors if n in ranges})
        self.gallery: Path | None = None
        self.trial = Trial(parsed, subject.inputs, subject.head, samples, recipe.standin)

    def passing(self, lowering: Lowering) -> tuple[Lowering, Measurement]:
        """The lowering, with more layers in float32 if a 16-bit one needs that to pass."""
        store, recipe, subject = self._store, self._recipe, self._subject
        measured = self._measure(lowering)
        recoverable = lowering.precision in ("fp16", "bf16") and not recipe.standin
        if measured.failed and recoverable and (samples := self._data.calibration(fetch=False)):
            arguments = subject.model, subject.inputs, subject.head, samples, lowering.precision
            choice = store.run(recover, *arguments, {}, subject.pins, recipe.validation.max_drop)
            lowering = replace(lowering, kept=subject.pins + choice.result.kept)
            measured = self._measure(lowering)
        if measured.failed:
            culprits = store.run(blame, self.trial, subject.model, lowering).result
            raise AccuracyError(
                f"{self._failure(f'The {recipe.precision} model', measured)} Layers to blame: "
                f"{listing(culprits)}. {self._remedy(measured)}"
            )
        return lowering, measured

    def passing_engine(self, entry: Entry[Measurement]) -> Measurement:
        measured = self._judged(entry)
        if measured.failed:
            raise AccuracyError(
                f"{self._failure('The engine', measured)} Its graph passed on the CPU, so the "
                "fault is in how this TensorRT release compiled it. Try another precision."
            )
        return measured

    def _measure(self, lowering: Lowering) -> Measurement:
        store, model = self._store, self._subject.model
        entry = store.run(check, self.trial, model, lowering, self._labels)
        self.gallery = entry.folder / GALLERY if GALLERY in entry.files else None
        return self._judged(entry)

    def _judged(self, entry: Entry[Measurement]) -> Measurement:
        recipe = self._recipe
        return entry.derive(
            lambda found: found.judged(recipe.precision, recipe.validation.max_drop, recipe.standin)
        )

    def _failure(self, subject: str, measured: Measurement) -> str:
        samples = f"{measured.samples} {'generated ' if measured.generated else ''}samples"
        finding = (
            f"its {measured.metric} is {measured.drop:.4g}, over the limit of {measured.limit}"
        )
        if not measured.finite:
            finding = "it gives NaN or infinity"
        return f"{subject} failed its check, and nothing was published: on {samples}, {finding}."

    def _remedy(self, measured: Measurement) -> str:
        quantized = self._recipe.precision in QUANTIZED
        ways = [f"Pin them in layers.{'fp16' if quantized and measured.finite else 'fp32'}"]
        if measured.generated:
            ways.append("give calibrator.data")
        if self._recipe.cache.calibration and quantized:
            ways.append("calibrate anew without cache.calibration")
        return f"{', '.join(ways)}, use a higher precision, or raise validation.max_drop."
