"""From a model's source to its parser."""

from pathlib import Path

import onnx_graphsurgeon as gs

from builder.graph.files import detach_weights
from builder.parsers import standin
from builder.parsers.onnx_file import normalize, parse_onnx
from builder.recipe.shapes import InputRequest
from builder.sources import ModelSource


def parse_model(
    source: ModelSource, inputs: tuple[InputRequest, ...], outputs: tuple[str, ...]
) -> gs.Graph:
    if source.standin:
        model = standin.yolov4(source.standin.classes, source.standin.anchors)
        return normalize(model, detach_weights(model, Path()), outputs)
    return parse_onnx(source.files[0].path, outputs)
