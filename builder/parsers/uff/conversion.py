"""UFF nodes to an ONNX graph, under their own names."""

from collections.abc import Mapping, Sequence

import onnx_graphsurgeon as gs
from onnx import TensorProto

from builder.errors import InputError
from builder.graph.edit import Ops, declare_opset, producer, tidy
from builder.graph.opset import OPSET
from builder.graph.trace import ShapeError
from builder.parsers.uff.fusion import fold_into_layers
from builder.parsers.uff.network import Network, Value
from builder.parsers.uff.nodes import Node
from builder.parsers.uff.operations import OPERATIONS, operand_ids
from builder.parsers.uff.registration import Registration, is_channels_last


def convert(
    nodes: Sequence[Node], inputs: Mapping[str, Registration], outputs: Sequence[str]
) -> gs.Graph:
    graph = gs.Graph(inputs=[entry.buffer for entry in inputs.values()], name="model")
    declare_opset(graph, OPSET)
    fixed = not any(isinstance(n, tuple) for entry in inputs.values() for n in entry.buffer.sizes)
    samples = {name: entry.sample for name, entry in inputs.items()}
    net = Network(graph, samples, fixed, is_channels_last(nodes))
    values: dict[str, list[Value]] = {}
    results: dict[str, dict[str, gs.Tensor]] = {name: {} for name in outputs}
    for node in nodes:
        net.enter(node)
        try:
            made = inputs[node.id].value(net) if node.id in inputs else _apply(net, node, values)
        except ShapeError as error:
            given = ", ".join(f"{name} {list(shape)}" for name, shape in samples.items())
            raise InputError(
                f"The UFF model cannot take {given}: {error}. Check the shape and layout under "
                "inputs against what register_input was given."
            ) from error
        values[node.id] = made if isinstance(made, list) else [made]
        for index, value in enumerate(values[node.id] if node.id in results else ()):
            results[node.id][f"{node.id}_{index}" if index else node.id] = _output(net, value)
    named = {name: tensor for tensors in results.values() for name, tensor in tensors.items()}
    graph.outputs = list(named.values())
    if not any(tensor.outputs for tensor in tidy(graph).inputs):
        raise InputError("The UFF model's outputs depend on no input. Check outputs.")
    _restore_names(graph, values, named)
    fold_into_layers(graph)
    return tidy(graph)


def _apply(net: Network, node: Node, values: Mapping[str, list[Value]]) -> Value | list[Value]:
    operation = OPERATIONS[node.operation]
    # Naming a plugin passes all of its outputs.
    operands = [value for name in operand_ids(node) for value in values[name]]
    if len(operands) < operation.operands:
        raise node.error(f"has {len(operands)} inputs, but needs {operation.operands}")
    return operation.convert(
        net, node, *operands[: None if operation.variadic else operation.operands]
    )


def _output(net: Network, value: Value) -> gs.Tensor:
    """A tensor of its own, in TensorFlow's layout, and with the integers that TensorRT had."""
    tensor = net.arranged(value)
    result = net.variable(f"{tensor.name}/output")
    if net.is_integer(value):
        net.node("Cast", [tensor], [result], to=TensorProto.INT32)
    else:
        net.node("Identity", [tensor], [result])
    return result


def _restore_names(
    graph: gs.Graph, values: Mapping[str, list[Value]], outputs: Mapping[str, gs.Tensor]
) -> None:
    """Pins name nodes by their ids, and TensorRT's calibration caches name tensors by them."""
    taken = {*graph.tensors(), *(node.name for node in graph.nodes)}
    renamed = set()
    for name, (first, *_) in values.items():
        node = producer(first.tensor)
        if node and name not in taken and id(node) not in renamed:
            renamed.add(id(node))
            node.name = first.tensor.name = name
    ops = Ops(graph, "output")
    for index, (name, tensor) in enumerate(outputs.items()):
        node = tensor.inputs[0]
        source = node.inputs[0]
        is_free = source.inputs and all(source is not output for output in graph.outputs)
        if node.op == "Identity" and is_free:
            tensor = graph.outputs[index] = source
        if tensor.name != name:
            ops.name_output(tensor, name)
