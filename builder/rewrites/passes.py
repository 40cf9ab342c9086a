"""The rewrites that a recipe leaves on, applied to a lowered graph."""

import onnx_graphsurgeon as gs

from builder.recipe.schema import Rewrites
from builder.rewrites.alignment import align_channels
from builder.rewrites.mish import spell_mish_plainly, spell_out_mish
from builder.rewrites.pools import chain_pools


def speed_up(graph: gs.Graph, enabled: Rewrites) -> None:
    if enabled.pools:
        chain_pools(graph)
    if enabled.alignment:
        align_channels(graph)
    (spell_out_mish if enabled.mish else spell_mish_plainly)(graph)
