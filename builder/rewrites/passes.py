"""The rewrites that a recipe leaves on, applied to a lowered graph."""

import math

import onnx_graphsurgeon as gs

from builder.graph.trace import trace
from builder.recipe.schema import Rewrites
from builder.rewrites.alignment import align_channels
from builder.rewrites.concats import cheapen_concats
from builder.rewrites.mish import spell_mish_plainly, spell_out_mish
from builder.rewrites.pointwise import keep_convolutions
from builder.rewrites.pools import chain_pools
from builder.rewrites.stem import group_pixels
from builder.tensors import TensorSpec, shapes_at

_SMALL_INPUT = 2**21  # values; up to here a network waits on launches more than on arithmetic


def speed_up(graph: gs.Graph, inputs: tuple[TensorSpec, ...], enabled: Rewrites) -> None:
    small = all(spec.min == spec.max and math.prod(spec.max) <= _SMALL_INPUT for spec in inputs)
    if enabled.pools:
        chain_pools(graph)
    if enabled.alignment:
        align_channels(graph)
    if enabled.concats and small:
        cheapen_concats(graph, trace(graph, shapes_at("opt", inputs)))
    if enabled.stem and small:
        group_pixels(graph, trace(graph, shapes_at("opt", inputs)))
    if enabled.pointwise:
        keep_convolutions(graph, everywhere=small)
    (spell_out_mish if enabled.mish else spell_mish_plainly)(graph)
