"""Darknet's .cfg and .weights."""

from pathlib import Path

import onnx_graphsurgeon as gs

from builder.completion import Description
from builder.graph.files import detach_weights
from builder.parsers import standin
from builder.parsers.onnx_file import normalize
from builder.recipe.shapes import InputRequest
from builder.sources import ModelSource


def parse(
    source: ModelSource, inputs: tuple[InputRequest, ...], outputs: tuple[str, ...]
) -> gs.Graph:
    assert source.standin
    model = standin.yolov4(source.standin.classes, source.standin.anchors)
    return normalize(model, detach_weights(model, Path()), outputs)


def describe(source: ModelSource) -> Description:
    return Description()
