"""A build in a few lines, for the terminal and the report alike."""

from builder.errors import listing
from builder.manifest import Manifest
from builder.quality.measurement import Measurement
from builder.recipe.schema import QUANTIZED


def summarize(manifest: Manifest) -> list[tuple[str, str]]:
    """Labels and their text."""
    checks, kept, lines = manifest.checks, manifest.kept_in_float, []
    if manifest.standin:
        lines.append(("stand-in", "seeded weights: for timing and sizing only, it detects nothing"))
    lines.append(("inputs", listing(manifest.tensors.inputs)))
    lines.append(("outputs", listing(manifest.tensors.outputs)))
    if manifest.precision in QUANTIZED:
        count = sum(layer.precision == manifest.precision for layer in manifest.layers)
        share = f"{manifest.share_of_macs(manifest.precision):.0%} of the MACs"
        samples = manifest.calibration_samples
        basis = f", calibrated on {samples} samples" if samples else ""
        lines.append(
            (manifest.precision, f"{count} of {len(manifest.layers)} layers, {share}{basis}")
        )
    for precision, layers in ("fp16", kept.fp16), ("fp32", kept.fp32):
        if layers:
            lines.append((f"kept {precision}", listing(layers, 6)))
    if manifest.engine_layers:
        lines.append(
            ("kernels", listing(f"{n} {kind}" for kind, n in manifest.engine_layers.items()))
        )
    if manifest.plugins:
        lines.append(("plugins", listing(manifest.plugins)))
    if checks.graph is None:
        lines.append(("check", "none: validation.enabled is false"))
    else:
        lines.append(("check", f"on the CPU, {_finding(checks.graph)}"))
        if scores := checks.graph.scores:
            names = [name.removeprefix("float ") for name in scores if name.startswith("float ")]
            pairs = (
                f"{n} {scores[f'built {n}']:.4f} (float {scores[f'float {n}']:.4f})" for n in names
            )
            lines.append(("labels", ", ".join(pairs)))
    if checks.engine:
        lines.append(("engine", f"on the GPU, {_finding(checks.engine)}"))
    elif checks.engine_not_run:
        lines.append(("engine", f"not run: {checks.engine_not_run}"))
    if manifest.latency:
        lines.append(
            ("latency", f"{manifest.latency.milliseconds:.3f} ms on {manifest.latency.gpu}")
        )
    if manifest.candidates:
        lines.append(
            ("chosen of", listing(f"{p} {ms:.3f} ms" for p, ms in manifest.candidates.items()))
        )
    return [*lines, ("loads in", manifest.loaded_by)]


def _finding(measured: Measurement) -> str:
    samples = f"{measured.samples} {'generated' if measured.generated else 'unseen'} samples"
    if measured.limit is None:
        return f"finite on {samples}"
    return f"{measured.metric} {measured.drop:.3g} (limit {measured.limit:g}) on {samples}"
