"""Mish: one operator while the graph is analysed, and plain arithmetic when it runs."""

import numpy as np
import onnx_graphsurgeon as gs

from builder.graph.edit import Ops, producer, tidy


def recognize_mish(graph: gs.Graph) -> None:
    for node in graph.nodes:
        if node.op != "Mul":
            continue
        for source, gate in node.inputs, node.inputs[::-1]:
            tanh = producer(gate)
            softplus = producer(tanh.inputs[0]) if tanh and tanh.op == "Tanh" else None
            if softplus and softplus.op == "Softplus" and softplus.inputs[0] is source:
                node.op, node.inputs = "Mish", [source]
                break
    tidy(graph)


def spell_out_mish(graph: gs.Graph) -> None:
    """x * n / (n + 2), where n = e * (e + 2) and e = exp(x). TensorRT fuses this into a Conv."""
    ops = Ops(graph, "mish")
    for node in [node for node in graph.nodes if node.op == "Mish"]:
        (source,) = node.inputs
        dtype = np.dtype(node.outputs[0].dtype or np.float32)
        # Past this the ratio rounds to 1, and soon after it n would overflow.
        saturation = np.array(5 if dtype == np.float16 else 20, dtype)
        two = ops.constant(np.array(2, dtype))
        exponential = ops("Exp", ops("Min", source, saturation))
        n = ops("Mul", exponential, ops("Add", exponential, two))
        node.op, node.inputs = "Mul", [source, ops("Div", n, ops("Add", n, two))]
    tidy(graph)


def spell_mish_plainly(graph: gs.Graph) -> None:
    """As exporters do, since TensorRT 8 has no such operator."""
    ops = Ops(graph, "mish")
    for node in [node for node in graph.nodes if node.op == "Mish"]:
        (source,) = node.inputs
        node.op, node.inputs = "Mul", [source, ops("Tanh", ops("Softplus", source))]
    tidy(graph)
