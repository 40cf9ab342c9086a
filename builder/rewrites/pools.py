"""Wide max pools as chains of narrow ones: SPP's 5, 9 and 13 become 5, 5 and 5."""

import itertools

import onnx_graphsurgeon as gs

from builder.graph.edit import tidy


def chain_pools(graph: gs.Graph) -> None:
    siblings: dict[str, list[tuple[int, gs.Node]]] = {}
    for node in graph.nodes:
        if reach := _reach(node):
            siblings.setdefault(node.inputs[0].name, []).append((reach, node))
    for pools in siblings.values():
        pools.sort(key=lambda pool: pool[0])
        for (covered, narrower), (reach, node) in itertools.pairwise(pools):
            if rest := reach - covered:
                node.inputs[0] = narrower.outputs[0]
                node.attrs = {"kernel_shape": [2 * rest + 1] * 2, "pads": [rest] * 4}
    tidy(graph)


def _reach(node: gs.Node) -> int | None:
    """How far a square pool that keeps the picture's size looks to each side."""
    if node.op != "MaxPool" or len(node.outputs) > 1:
        return None
    attrs, kernel = node.attrs, list(node.attrs["kernel_shape"])
    reach = kernel[0] // 2
    dense = set(attrs.get("strides", [1])) == set(attrs.get("dilations", [1])) == {1}
    centred = (
        attrs.get("auto_pad", "").startswith("SAME") or list(attrs.get("pads", ())) == [reach] * 4
    )
    return reach if dense and centred and kernel == [2 * reach + 1] * 2 else None
