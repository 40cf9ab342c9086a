"""Which samples calibrate a recipe, and which check it."""

from functools import cached_property

from builder.data.labels import Labels, find_labels
from builder.data.samples import NoSamples, Samples, find_samples
from builder.errors import InputError
from builder.locations import is_url
from builder.recipe.schema import Recipe
from builder.store.cache import Store

_SAMPLES = 512
_STANDIN_SAMPLES = 16
_GENERATED_FOR_CHECK = 4


class Datasets:
    """Nothing is read or fetched until a step needs it."""

    def __init__(self, store: Store, recipe: Recipe, expected: dict[str, str]) -> None:
        self._store, self._recipe, self._expected = store, recipe, expected
        self._fetched: Samples | None = None
        self.used: dict[str, str] = {}  # the recipe's keys, with the hash of what each held

    def record(self, key: str, digest: str) -> None:
        if self._expected.get(key, digest) != digest:
            raise InputError(
                f"{key} has changed since the first build: its hash was {self._expected[key]}, "
                f"and is {digest}. Restore it, or build the recipe anew."
            )
        self.used[key] = digest

    def calibration(self, fetch: bool) -> Samples | None:
        """Without `fetch`, data that is absent or remote is no error, and gives None."""
        recipe, location = self._recipe, self._recipe.calibrator.data
        if recipe.standin and self._local is None:
            self._fetched = Samples.generate(recipe.calibrator.samples or _STANDIN_SAMPLES)
        elif fetch and location and self._local is None and self._fetched is None:
            self._fetched = self._find(location)
        found = self._fetched or self._local
        if found:
            self.record("calibrator.data", found.digest)
        if found is None or (recipe.validation.data and not recipe.standin):
            return found
        return found.split()[0]

    def validation(self, amplitudes: dict[str, float]) -> tuple[Samples, Labels | None]:
        settings = self._recipe.validation
        if self._recipe.standin:
            return Samples.generate(2), None
        if settings.data:
            samples = find_samples(self._store, "validation.data", settings.data)
            samples = samples.first(settings.samples)
            if settings.labels:
                return samples, find_labels(self._store.digests, settings.labels, samples)
            return samples, None
        found = self._fetched or self._local
        held_out = found.split()[1] if found else None
        return held_out or Samples.generate(_GENERATED_FOR_CHECK, tuple(amplitudes.items())), None

    @cached_property
    def _local(self) -> Samples | None:
        location = self._recipe.calibrator.data
        try:
            return self._find(location) if location and not is_url(location) else None
        except NoSamples:
            return None

    def _find(self, location: str) -> Samples:
        settings = self._recipe.calibrator
        found = find_samples(self._store, "calibrator.data", location, settings.sha256)
        return found.first(
            settings.samples or (_STANDIN_SAMPLES if self._recipe.standin else _SAMPLES)
        )
