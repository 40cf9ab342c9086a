"""A trtexec command line, of 8.x or later, as recipe keys."""

import re
import shlex
from typing import Any

from builder.drafting.draft import Draft
from builder.errors import InputError
from builder.records import GAP

_SWITCHES = {
    "refit": "engine.refit",
    "versionCompatible": "engine.version_compatible",
    "vc": "engine.version_compatible",
    "allowGPUFallback": "engine.gpu_fallback",
    "errorOnTimingCacheMiss": "engine.error_on_timing_cache_miss",
}
_NUMBERS = {
    "builderOptimizationLevel": "engine.optimization_level",
    "maxAuxStreams": "engine.aux_streams",
    "useDLACore": "engine.dla_core",
}
_FILES = {
    "onnx": "model.path",
    "uff": "model.path",
    "calib": "cache.calibration",
    "timingCacheFile": "cache.timing",
}
_COMPATIBILITY = {"ampere+": "ampere_plus", "samecomputecapability": "same_compute_capability"}
_DTYPES = {"fp32": "float32", "fp16": "float16", "int8": "int8"}
_SHAPE_FLAGS = ("minShapes", "optShapes", "maxShapes")
_ALWAYS_SO = {
    "explicitBatch",
    "stronglyTyped",
    "buildOnly",
    "skipInference",
    "useCudaGraph",
    "verbose",
}
_ALWAYS_SO |= {
    "precisionConstraints",
    "profilingVerbosity",
    "best",
    "noTF32",
    "fp16",
    "bf16",
    "int8",
    "fp8",
}


def translate(draft: Draft, command: str) -> dict[str, list[str]]:
    """Returns the I/O formats, which are by position and so need the model's names."""
    flags = _flags(command)
    draft.set("model", {})
    _set_shapes(draft, flags)
    default = "fp32" if "noTF32" in flags else "tf32"
    precision = next((p for p in ("best", "fp8", "int8", "fp16", "bf16") if p in flags), default)
    draft.set("precision", precision.replace("best", "auto"))
    for name, values in flags.items():
        for value in values:
            try:
                carried = _carry(draft, name, value)
            except ValueError:
                carried = False
            if not carried:
                draft.dropped.append(f"--{name}={value}" if value else f"--{name}")
    return {
        name: flags[name][-1].split(",")
        for name in ("inputIOFormats", "outputIOFormats")
        if name in flags
    }


def set_formats(draft: Draft, flag: str, formats: list[str], names: list[str]) -> None:
    for name, text in zip(
        names, formats * len(names) if len(formats) == 1 else formats, strict=False
    ):
        dtype, _, layout = text.rpartition(":")
        entry: dict[str, Any] = {"name": name, "dtype": _DTYPES.get(dtype), "format": layout}
        if (
            "+" in layout
            or layout.startswith(("dla", "cdhw", "dhw"))
            or (dtype and not entry["dtype"])
        ):
            draft.dropped.append(f"--{flag}={text} for {name}")
        elif layout != "chw" or dtype not in ("", "fp32"):
            entry |= {"format": "linear"} if layout == "chw" else {}
            entry |= {"range": GAP} if dtype == "int8" else {}
            draft.set("engine.io", [*draft.keys.get("engine", {}).get("io", ()), entry])


def _flags(command: str) -> dict[str, list[str]]:
    try:
        words = shlex.split(command.replace("\\\r\n", " ").replace("\\\n", " "), comments=True)
    except ValueError as error:
        raise InputError(f"Cannot read the trtexec command: {error}.") from error
    flags: dict[str, list[str]] = {}
    name = None
    for word in words:
        if word.startswith("-"):
            name, _, value = word.lstrip("-").partition("=")
            flags.setdefault(name, []).append(value)
        elif name and not flags[name][-1]:
            flags[name][-1] = word
    return flags


def _set_shapes(draft: Draft, flags: dict[str, list[str]]) -> None:
    if len(flags.get("optShapes", ())) > 1:
        draft.dropped.append("all optimization profiles but the last: see engine.profiles")
    best = _shapes(flags.get("optShapes") or flags.get("shapes"))
    low, high = (best | _shapes(flags.get(flag)) for flag in ("minShapes", "maxShapes"))
    entries: list[dict[str, Any]] = []
    for name, sizes in (high | best).items():
        triples = zip(low.get(name, sizes), sizes, high[name], strict=False)
        entries.append(
            {"name": name, "shape": [t[0] if len(set(t)) == 1 else list(t) for t in triples]}
        )
    for text in flags.get("uffInput", ()):
        name, *sides = text.split(",")
        entry = {"name": name, "shape": [1, *(int(n) if n.isdecimal() else GAP for n in sides)]}
        entries.append(entry | ({"layout": "nhwc"} if "uffNHWC" in flags else {}))
    draft.set("inputs", entries)


def _shapes(values: list[str] | None) -> dict[str, list[int]]:
    shapes = {}
    for text in values[-1].split(",") if values else ():
        match = re.fullmatch(r"'?(.+?)'?:(\d+(?:x\d+)*)", text)
        if not match:
            raise InputError(
                f"Cannot read the shape '{text}'. trtexec's are like images:1x3x640x640."
            )
        shapes[match[1]] = [int(size) for size in match[2].split("x")]
    return shapes


def _carry(draft: Draft, name: str, value: str) -> bool:
    engine = draft.keys.get("engine", {})
    if name in _SWITCHES:
        draft.set(_SWITCHES[name], True)
    elif name in _NUMBERS:
        draft.set(_NUMBERS[name], int(value))
    elif name in _FILES:
        draft.set(_FILES[name], value)
    elif name in ("workspace", "memPoolSize"):
        pool, *others = value.split(",")
        size = re.fullmatch(r"(?:workspace:)?([\d.]+)(?:([KMGB])(?:i?B)?)?", pool, re.IGNORECASE)
        if size:
            unit = (size[2] or "M").upper()
            draft.set("engine.workspace", size[1] + (unit if unit == "B" else f"{unit}iB"))
        return bool(size) and not others
    elif name == "maxBatch":
        draft.set("batch", [1, int(value), int(value)])
    elif name == "output":
        draft.set("outputs", [*draft.keys.get("outputs", ()), *value.split(",")])
    elif name in ("plugins", "staticPlugins", "dynamicPlugins"):
        draft.set("engine.plugins", [*engine.get("plugins", ()), value])
    elif name == "sparsity" and value in ("enable", "disable"):
        draft.set("engine.sparsity", value == "enable")
    elif name == "hardwareCompatibilityLevel" and value.lower() in _COMPATIBILITY:
        draft.set("engine.hardware_compatibility", _COMPATIBILITY[value.lower()])
    elif name == "tacticSources":
        sources = {"edge_mask_convolutions", "jit_convolutions"}
        for change in value.lower().split(","):
            (sources.discard if change.startswith("-") else sources.add)(change.lstrip("+-"))
        draft.set("engine.tactic_sources", sorted(sources))
    elif name == "layerPrecisions":
        pins = [text.rpartition(":")[::2] for text in value.split(",")]
        for precision in "fp32", "fp16":
            if layers := [layer for layer, wanted in pins if wanted == precision]:
                draft.set(f"layers.{precision}", layers)
        return all(wanted in ("fp32", "fp16") for _, wanted in pins)
    else:
        handled = {
            *_SHAPE_FLAGS,
            "shapes",
            "uffInput",
            "uffNHWC",
            "inputIOFormats",
            "outputIOFormats",
        }
        return name in _ALWAYS_SO | handled
    return True
