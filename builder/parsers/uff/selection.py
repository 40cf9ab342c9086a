"""Which nodes the wanted outputs need, in an order in which they can run."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from builder.errors import InputError, choices, listing
from builder.parsers.uff.nodes import Node
from builder.parsers.uff.operations import operand_ids


def output_ids(nodes: dict[str, Node], wanted: Sequence[str]) -> list[str]:
    """A MarkOutput stands for the nodes that it marks."""
    marks = [node for node in nodes.values() if node.operation == "MarkOutput"]
    marks.sort(key=lambda node: (len(node.id), node.id))  # MarkOutput_10 follows MarkOutput_9
    marked = {mark.id: mark.inputs for mark in marks}
    ids = []
    for name in wanted or marked:
        stem = nodes.get(name.removesuffix("_1"))
        if name not in nodes and stem and stem.operation == "_NMS_TRT":
            name = stem.id  # its count comes with it
        if name not in nodes:
            own = listing(target for targets in marked.values() for target in targets)
            raise InputError(
                f"The UFF model has no node '{name}' to be an output. Its own outputs: {own}. "
                f"{choices(name, nodes)}"
            )
        for target in marked.get(name, [name]):
            _require_node(nodes, target, nodes[name])
            ids.append(target)
    if not ids:
        raise InputError(
            f"The UFF model marks no output. Name some in outputs. Its nodes: {listing(nodes)}."
        )
    return list(dict.fromkeys(ids))


def needed_nodes(nodes: dict[str, Node], outputs: Sequence[str]) -> list[Node]:
    needs: dict[str, list[str]] = {}
    pending = list(outputs)
    while pending:
        if (name := pending.pop()) not in needs:
            needs[name] = operand_ids(nodes[name])
            for operand in needs[name]:
                _require_node(nodes, operand, nodes[name])
            pending += needs[name]
    try:
        return [nodes[name] for name in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        raise InputError(
            f"The UFF model has a cycle, through {listing(error.args[1][1:], 6)}. A TensorFlow "
            "loop does not survive in UFF: cut the graph before it with outputs."
        ) from error


def _require_node(nodes: dict[str, Node], name: str, reader: Node) -> None:
    if name not in nodes:
        raise reader.error(f"reads '{name:.200}', which the file lacks. Convert the model again")
