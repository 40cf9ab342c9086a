"""Darknet's .cfg and .weights."""

import onnx_graphsurgeon as gs

from builder.completion import Description
from builder.parsers import standin
from builder.parsers.darknet_cfg import read_sections
from builder.parsers.darknet_layers import Network
from builder.parsers.darknet_weights import WeightReader
from builder.parsers.onnx_file import normalize
from builder.parsers.picture_input import picture_shape
from builder.recipe.schema import Image
from builder.recipe.shapes import InputRequest
from builder.sources import ModelSource


def parse(
    source: ModelSource, inputs: tuple[InputRequest, ...], outputs: tuple[str, ...]
) -> gs.Graph:
    if source.standin:
        graph = standin.yolov4_graph(source.standin.classes, source.standin.anchors)
        return normalize(*graph.detached(graph.shape), outputs)
    weights, config = WeightReader(source.files[0].path), source.files[1].path
    network = Network(read_sections(config), weights)
    weights.require_all_taken(config)
    stride = 1 if outputs else network.stride  # the part that is kept may take other sizes
    shape = picture_shape(inputs, network.graph.input.channels, network.size, stride)
    return normalize(*network.graph.detached(shape), outputs)


def describe(source: ModelSource) -> Description:
    if source.standin:
        return Description()
    network = Network(read_sections(source.files[1].path), WeightReader())
    channels = network.graph.input.channels
    image = Image(
        resize="letterbox" if network.letterbox else "stretch",
        pad=128 if network.letterbox else Image.pad,  # Darknet fills with 0.5
        color="gray" if channels == 1 else "rgb",
    )
    return Description(network.head, image if channels in (1, 3) else None)
