"""What a check found, and whether that is good enough."""

from dataclasses import dataclass, field, replace

from builder.recipe.schema import QUANTIZED, Precision

# For each task: its metric, and the default limit for int8 and fp8.
TASKS = {
    "detection": ("error in the best boxes and scores", 0.2),
    "classification": ("estimated loss of top-1", 0.02),
    "tensors": ("relative error of the worst output", 0.1),
    "scores": ("relative error of the log-scores", 0.8),
}
_GROSS = 0.5
_SHARE_OF_LIMIT = {"int8": 1, "fp8": 1, "bf16": 0.5}
_FLOAT_SHARE = 0.25


@dataclass(frozen=True)
class Measurement:
    task: str
    drop: float
    finite: bool
    samples: int
    generated: bool
    details: dict[str, float] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)  # against labels
    limit: float | None = None

    @property
    def metric(self) -> str:
        return TASKS[self.task][0]

    @property
    def failed(self) -> bool:
        return not self.finite or (self.limit is not None and self.drop > self.limit)

    def judged(self, precision: Precision, max_drop: float | None, standin: bool) -> "Measurement":
        if standin:
            return self
        limit = limit_for(self.task, precision, max_drop)
        # Ranges made for real samples do not fit generated ones, whatever limit the recipe sets.
        if self.generated and (max_drop is None or precision in QUANTIZED):
            limit = max(limit, _GROSS, TASKS[self.task][1])
        return replace(self, limit=limit)


def limit_for(task: str, precision: Precision, max_drop: float | None) -> float:
    default = TASKS[task][1] * _SHARE_OF_LIMIT.get(precision, _FLOAT_SHARE)
    return default if max_drop is None else max_drop
