"""What a model's file says, and what its shapes suggest, as recipe keys."""

import ast
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from builder.completion import Description, described
from builder.drafting.draft import Draft
from builder.errors import InputError, listing
from builder.graph.files import read_proto
from builder.graph.heads import DISTANCE_BINS
from builder.graph.inputs import bind_inputs, exported_shapes
from builder.graph.trace import trace
from builder.parsers.dispatch import parser_of
from builder.recipe.schema import Model, Recipe
from builder.recipe.shapes import InputRequest
from builder.records import GAP, to_plain
from builder.sources import locate_model
from builder.store.planning import PlanningStore
from builder.tensors import Shape, TensorSpec

_PROBE_SIZE = 640  # for a side that the model leaves open; every usual stride divides it
_ANCHORS = 3


def describe_model(draft: Draft, location: str, guess: bool) -> list[str]:
    """Returns the outputs' names. Without `guess`, they stay the engine's outputs."""
    with PlanningStore(Path(Recipe().cache.dir)) as store:
        source = locate_model(store, replace(Recipe(), model=Model(path=location)))
        found = described(store, source)
    draft.set("model.path", location)
    graph = parser_of(source).parse(source, (), tuple(draft.keys.get("outputs", ())))
    given = {entry.get("name"): entry for entry in draft.keys.get("inputs", ())}
    entries = [
        {"name": t.name, "shape": _declared(t.shape)} | given.pop(t.name, {}) for t in graph.inputs
    ]
    if given:
        raise InputError(
            f"The model lacks {listing(given)}. Inputs: {listing(t.name for t in graph.inputs)}."
        )
    specs, outputs = [], {}
    with suppress(InputError):  # a guess is only a convenience
        requests = [InputRequest(entry["name"], _probed(entry["shape"])) for entry in entries]
        specs = [bound.spec for bound in bind_inputs(graph, requests)]
        shapes = {k: (v[0] or 1, *v[1:]) for k, v in exported_shapes(graph, specs).items() if v}
        traced = trace(graph, shapes)
        outputs = {tensor.name: traced[tensor].shape or () for tensor in graph.outputs}
    picture = next(
        (s for s in specs if len(specs) == 1 and s.layout and s.channels in (1, 3)), None
    )
    head = _own_head(found) or (guess and picture and _guess_head(picture, list(outputs.values())))
    if head and source.parser == "onnx":
        head["classes"] = _class_names(source.files[0].path, head["classes"])
    _write_inputs(draft, entries, found, picture, head)
    names = [tensor.name for tensor in graph.outputs]
    seen = f"Outputs: {listing(f'{n} {list(outputs[n])}' if outputs.get(n) else n for n in names)}"
    if head:
        origin = (
            "From the model's file."
            if found.head
            else "Guessed from the shapes. Remove it if this is no detector."
        )
        anchors = [
            f"Replace each {GAP} with the anchors it was trained with: [[width, height], ...]."
        ]
        raw = ["Raw YOLOv5 heads look the same, and need type: yolov5."]
        draft.set("head", head, seen, origin, *(anchors + raw if GAP in repr(head) else ()))
    else:
        draft.comments["inputs"].append(seen)
    return names


def _declared(shape: list[Any] | None) -> Any:
    if shape is None:
        return GAP
    sizes = [size if isinstance(size, int) and size > 0 else GAP for size in shape]
    return [1, *sizes[1:]] if len(sizes) > 1 or sizes == [GAP] else sizes


def _probed(shape: Any) -> Any:
    if shape == GAP:
        return None
    return tuple(
        _PROBE_SIZE if size == GAP else size[1] if isinstance(size, list) else size
        for size in shape
    )


def _write_inputs(
    draft: Draft, entries: list[dict], found: Description, picture: TensorSpec | None, head: Any
) -> None:
    comments = ["Shapes include the batch. Any size may be [min, opt, max]."]
    if GAP in repr(entries):
        comments.append(f"The model leaves each {GAP} open: fill it in.")
    if found.image:
        entries[0]["image"] = _without_defaults(found.image)
    elif head and picture and picture.channels == 3:
        resize = "stretch" if head["type"] == "yolov4" else "letterbox"
        entries[0]["image"] = {"resize": resize, "color": "rgb", "divide": 255}
    elif picture:
        comments.append("To calibrate on pictures, add how the model takes them to the input:")
        comments.append("  image: {resize: stretch, color: rgb, divide: 255, mean: 0, std: 1}")
    draft.set("inputs", entries, *comments)


def _without_defaults(record: Any) -> dict[str, Any]:
    defaults = {name: field.default for name, field in record.__dataclass_fields__.items()}
    return {
        k: to_plain(v)
        for k, v in vars(record).items()
        if v != defaults[k] or k in ("resize", "color")
    }


def _own_head(found: Description) -> dict[str, Any] | None:
    if found.head is None:
        return None
    return _without_defaults(found.head) | {
        "levels": list(map(_without_defaults, found.head.levels))
    }


def _guess_head(picture: TensorSpec, outputs: list[Shape]) -> dict[str, Any] | None:
    height, width = picture.image_size
    cells = [
        sum((height // s) * (width // s) for s in (8, 16, 32, 64)[:levels]) for levels in (3, 4)
    ]
    for _, first, second in (shape for shape in outputs if len(shape) == 3):
        if first in [_ANCHORS * count for count in cells] and second > 5:
            return {"type": "yolov5", "classes": second - 5}
        if second in cells and first > 4:
            return {"type": "yolov8", "classes": first - 4}
    channels: dict[int, int] = {}
    for shape in outputs:
        if len(shape) not in (4, 5) or height % shape[2] or height // shape[2] * shape[3] != width:
            return None
        stride = height // shape[2]
        channels[stride] = channels.get(stride, 0) + shape[1] * (shape[4] if shape[4:] else 1)
    if len(channels) < 2 or len(set(channels.values())) > 1:
        return None
    total = channels[stride]
    if len(outputs) == 2 * len(channels) and total > 4 * DISTANCE_BINS:
        levels: list[dict] = [{"stride": stride} for stride in channels]
        return {"type": "yolov8", "classes": total - 4 * DISTANCE_BINS, "levels": levels}
    anchors = outputs[0][1] if outputs[0][4:] else _ANCHORS
    classes = total // anchors - 5 if total % anchors == 0 and total > 5 * anchors else GAP
    levels = [{"stride": stride, "anchors": GAP} for stride in channels]
    return {"type": "yolov5" if outputs[0][4:] else "yolov4", "classes": classes, "levels": levels}


def _class_names(path: Path, count: Any) -> Any:
    """Ultralytics' exports carry theirs as a Python literal."""
    for entry in read_proto(path).metadata_props:
        with suppress(ValueError, SyntaxError, MemoryError, RecursionError, TypeError):
            names = ast.literal_eval(entry.value) if entry.key == "names" else ()
            if len(names) == count:
                return [
                    str(name) for name in (names.values() if isinstance(names, dict) else names)
                ]
    return count
