"""A YOLOv5 checkpoint, or its stand-in, to a graph and a head."""

from collections.abc import Iterator
from contextlib import contextmanager

import onnx_graphsurgeon as gs

from builder.completion import Description
from builder.errors import InputError
from builder.graph.files import to_proto
from builder.parsers.onnx_file import normalize
from builder.parsers.picture_input import picture_shape
from builder.parsers.pytorch.archive import Archive
from builder.parsers.pytorch.checkpoint import Inert, unpickle
from builder.parsers.pytorch.modules import Module, module_tree
from builder.parsers.pytorch.yolov5_graph import build_graph
from builder.parsers.pytorch.yolov5_standin import seeded_model
from builder.recipe.schema import Head, Image, Level
from builder.recipe.shapes import InputRequest
from builder.sources import ModelSource

_DETECTORS = ("models.yolo.Model", "models.yolo.DetectionModel")  # until release 6.2, and since
_USUAL_CELLS = 20  # along a side of the coarsest grid: 640 pixels for P5, 1280 for P6


def parse(
    source: ModelSource, inputs: tuple[InputRequest, ...], outputs: tuple[str, ...]
) -> gs.Graph:
    with _opened(source) as model:
        stride = max(level.stride for level in _head(model).levels)
        shape = picture_shape(inputs, _channels(model), (_USUAL_CELLS * stride,) * 2, stride)
        proto, weights = to_proto(build_graph(model.children["model"], shape))
    return normalize(proto, weights, outputs)


def describe(source: ModelSource) -> Description:
    with _opened(source) as model:
        channels = _channels(model)
        image = Image(resize="letterbox", color="gray" if channels == 1 else "rgb")
        return Description(_head(model), image if channels in (1, 3) else None)


@contextmanager
def _opened(source: ModelSource) -> Iterator[Module]:
    if source.standin:
        yield seeded_model(source.standin)
        return
    with Archive(source.files[0].path) as archive:
        try:
            yield module_tree(_detector(archive))
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise archive.damaged(error) from error


def _detector(archive: Archive) -> Inert:
    model = unpickle(archive)
    if isinstance(model, dict):  # during training, the averaged weights are the better ones
        model = model.get("ema") or model.get("model")
    if isinstance(model, Inert) and model.origin in _DETECTORS:
        return model
    held = f"a {model.origin:.80}" if isinstance(model, Inert) else "no model, or only its weights"
    raise InputError(
        f"{archive.path} holds {held}. Of checkpoints, only YOLOv5's detectors can be read without "
        "running their code. Export this one to ONNX or with torch.export.save, or give a timm or "
        "torchvision model as model.name."
    )


def _channels(model: Module) -> int:
    return int(model.attributes.get("yaml", {}).get("ch", 3))


def _head(model: Module) -> Head:
    *_, detect = model.children["model"].children.values()
    if detect.kind != "Detect":
        raise InputError(f"The checkpoint ends in {detect.kind}, not Detect. Export it to ONNX.")
    levels = tuple(
        Level(int(stride), tuple(map(tuple, (cells * stride).tolist())))
        for stride, cells in zip(detect.tensor("stride"), detect.tensor("anchors"), strict=True)
    )
    count, names = int(detect.attributes["nc"]), model.attributes.get("names") or ()
    if len(names) != count:
        return Head("yolov5", count, levels)
    named = [names[index] for index in range(count)]  # a list, or since release 7 a dictionary
    if not all(isinstance(name, str | int) for name in named):
        raise TypeError("its class names are not text")
    return Head("yolov5", tuple(map(str, named)), levels)
