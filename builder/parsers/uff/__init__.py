"""NVIDIA's UFF, which TensorRT read until 8.6: a frozen TensorFlow 1 graph under other names."""

import onnx_graphsurgeon as gs

from builder.errors import InputError, choices, listing
from builder.graph.inputs import entries_by_name
from builder.parsers.uff.conversion import convert
from builder.parsers.uff.operations import require_supported
from builder.parsers.uff.reading import read_metadata, read_nodes
from builder.parsers.uff.registration import readers_of, register
from builder.parsers.uff.selection import needed_nodes, output_ids
from builder.recipe.shapes import InputRequest
from builder.sources import ModelSource


def parse(
    source: ModelSource, inputs: tuple[InputRequest, ...], outputs: tuple[str, ...]
) -> gs.Graph:
    path, *metadata = (file.path for file in source.files)
    nodes = read_nodes(path)
    listed_inputs, listed_outputs = read_metadata(metadata[0]) if metadata else ([], [])
    wanted = output_ids(nodes, outputs or listed_outputs)
    needed = needed_nodes(nodes, wanted)
    require_supported(needed)

    readers = readers_of(needed)
    declared = [name for name, node in nodes.items() if node.operation == "Input"]
    for name in set(listed_inputs).difference(declared):
        raise InputError(f"{metadata[0]} lists an input '{name:.200}'. {choices(name, declared)}")
    names = [name for name in dict.fromkeys(listed_inputs + declared) if name in readers]
    if not names:
        raise InputError(f"The UFF model's outputs, {listing(wanted)}, depend on no input.")
    if passed := [name for name in wanted if name in names]:
        raise InputError(
            f"The UFF model's output {listing(passed)} is also its input, so there is nothing to "
            "compute. Name a later node in outputs, or convert it again with its real output."
        )
    entries = entries_by_name(names, inputs, f"The model's inputs: {listing(names)}.")
    requests = {
        name: inputs[entries[name]] if name in entries else InputRequest() for name in names
    }
    registered = {name: register(nodes[name], requests[name], nodes, readers) for name in names}
    # The file's order is arbitrary, so the engine's inputs follow the recipe's.
    ordered = {name: registered[name] for name in (*entries, *names)}
    return convert(needed, ordered, wanted)
