"""A frozen TensorFlow graph, cut to the recipe's inputs and outputs and converted by tf2onnx."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx
import onnx_graphsurgeon as gs
from google.protobuf.message import DecodeError

from builder.errors import InputError, choices, listing
from builder.extras import install_command
from builder.graph.files import detach_weights, diagnose, graphs_in
from builder.graph.inputs import entries_by_name, evident_layout
from builder.parsers.onnx_file import normalize
from builder.parsers.uff.fusion import fold_into_layers
from builder.recipe.schema import Layout
from builder.recipe.shapes import InputRequest
from builder.sources import ModelSource
from builder.tensors import in_layout

_OPSET = 18  # tf2onnx's newest
_LARGEST_FILE = 2**31 - 1  # protobuf's limit
_NOT_RESULTS = frozenset({"Assert", "Const", "NoOp", "Placeholder", "PlaceholderWithDefault"})
# TensorFlow runs the constant parts of a graph to fold them. These reach outside the graph, though
# it does not count them as stateful.
_REACHING_OUT = frozenset({"ImmutableConst", "MatchingFiles", "PyFuncStateless", "ReadFile"})
_CALLS = frozenset({"If", "StatefulPartitionedCall"})  # only as stateful as what they call
_SSD_REMEDY = (
    "Cut the graph at the box and class predictions, and let the recipe rebuild the rest. For an "
    "Object Detection API SSD: inputs: [{name: Preprocessor/sub, shape: [1, 300, 300, 3]}], "
    "outputs: [concat, concat_1], head: {type: ssd, classes: 90}."
)


def parse(
    source: ModelSource, inputs: tuple[InputRequest, ...], outputs: tuple[str, ...]
) -> gs.Graph:
    if missing := [name for name in ("tensorflow", "tf2onnx") if find_spec(name) is None]:
        raise InputError(
            f"A frozen TensorFlow graph needs the tensorflow extra, for {listing(missing)}. "
            f"Install it: {install_command('tensorflow')}"
        )
    path = source.files[0].path
    with _quietly():
        definition = _read(path)
        nodes = {node.name: node for node in definition.node}
        outputs = outputs or _final_nodes(nodes)
        _require_names(nodes, "outputs", outputs)
        cuts = [request.name for request in inputs if request.name]
        _require_names(nodes, "inputs", cuts)
        _cut(definition, nodes, {_node_of(name) for name in cuts}, outputs)
        _require_convertible(definition)
        names, planar = _declare_inputs(definition, inputs)
        model = _convert(path, definition, names, outputs, planar)
    graph = normalize(model, detach_weights(model, path.parent), ())
    fold_into_layers(graph)
    return graph


@contextmanager
def _quietly() -> Iterator[None]:
    """Both libraries log their progress, and tracebacks for failures that we report ourselves."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    with redirect_stdout(sys.stderr):
        import tensorflow  # noqa: F401  # it sets its loggers' levels as it loads

        for name in "tensorflow", "tf2onnx":
            logging.getLogger(name).setLevel(logging.CRITICAL)
        yield


def _read(path: Path) -> Any:
    import tensorflow as tf

    if path.name == "saved_model.pb":
        raise InputError(
            f"{path} is a SavedModel, not a frozen graph. Convert its folder to ONNX: "
            f"python -m tf2onnx.convert --saved-model {path.parent} --output model.onnx"
        )
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{path} is over 2 GiB, which no frozen graph can be. Check model.path.")
    definition = tf.compat.v1.GraphDef()
    try:
        definition.ParseFromString(path.read_bytes())
    except DecodeError:
        definition.Clear()
    if not definition.node:
        raise InputError(f"{path} is not a frozen TensorFlow graph: {diagnose(path)}.")
    return definition


def _node_of(tensor: str) -> str:
    return tensor.removeprefix("^").partition(":")[0]


def _tensor_of(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def _final_nodes(nodes: dict[str, Any]) -> tuple[str, ...]:
    read = {_node_of(name) for node in nodes.values() for name in node.input if name[:1] != "^"}
    return tuple(n for n, node in nodes.items() if n not in read and node.op not in _NOT_RESULTS)


def _require_names(nodes: dict[str, Any], key: str, names: Sequence[str]) -> None:
    for name in names:
        if _node_of(name) not in nodes:
            raise InputError(f"{key} names '{name}', which the graph lacks. {choices(name, nodes)}")


def _cut(definition: Any, nodes: dict[str, Any], cuts: set[str], outputs: Sequence[str]) -> None:
    """Before TensorFlow sees the graph, so that what is cut off may hold anything."""
    needed: set[str] = set()
    pending = [_node_of(name) for name in outputs]
    while pending:
        if (name := pending.pop()) in needed:
            continue
        needed.add(name)
        node = nodes[name]
        if name in cuts:
            _make_placeholder(node)
        _require_names(nodes, f"Node '{name}'", node.input)
        # Control dependencies are assertions, but for those that choose a conditional's branch.
        reads = [n for n in node.input if n[0] != "^" or _is_branch(nodes, nodes[_node_of(n)])]
        node.input[:] = reads
        node.attr.pop("_class", None)  # colocation with nodes that may be gone
        node.device = ""
        pending += map(_node_of, reads)
    for index in reversed(range(len(definition.node))):
        if definition.node[index].name not in needed:
            del definition.node[index]


def _is_branch(nodes: dict[str, Any], node: Any) -> bool:
    source = nodes.get(_node_of(node.input[0])) if node.op == "Identity" and node.input else node
    return source is not None and source.op == "Switch"


def _make_placeholder(node: Any) -> None:
    import tensorflow as tf

    if node.op == "Placeholder":
        return
    types = [node.attr[key].type for key in ("dtype", "DstT", "T") if key in node.attr]
    is_resize = node.op in ("ResizeArea", "ResizeBicubic", "ResizeBilinear")  # floats, of any type
    node.op = "Placeholder"
    node.ClearField("input")
    for key in set(node.attr) - {"shape"}:
        del node.attr[key]
    node.attr["dtype"].type = types[0] if types and not is_resize else tf.float32.as_datatype_enum


def _require_convertible(definition: Any) -> None:
    from tensorflow.python.framework import op_def_registry

    functions = {function.signature.name: function for function in definition.library.function}
    nodes = [*definition.node, *(n for function in functions.values() for n in function.node_def)]
    if found := _by_operation([node for node in nodes if "NonMaxSuppression" in node.op]):
        raise InputError(f"The graph has its own NMS, {found}, which is not built. {_SSD_REMEDY}")
    if found := _by_operation([n for n in nodes if n.op in ("VariableV2", "VarHandleOp")]):
        raise InputError(f"The graph is not frozen: it has {found}. Freeze its variables first.")

    def is_refused(op: str) -> bool:
        if op in _CALLS or op in functions or op == "Assert":
            return False
        known = op_def_registry.get(op)
        return known is None or known.is_stateful or op in _REACHING_OUT or op == "Enter"

    _refuse_operations(_by_operation([node for node in nodes if is_refused(node.op)]))


def _by_operation(nodes: Sequence[Any]) -> str:
    names: dict[str, list[str]] = {}
    for node in nodes:
        operation = node.op_type if isinstance(node, onnx.NodeProto) else node.op
        names.setdefault(operation, []).append(f"'{node.name}'")
    return ", ".join(f"{op} (at {listing(found, 2)})" for op, found in sorted(names.items()))


def _refuse_operations(found: str) -> None:
    if found:
        raise InputError(
            f"The graph has unsupported operations: {found}. Cut them off: outputs may name any "
            "node, and so may inputs, such as Preprocessor/sub after an SSD's resizing loop."
        )


def _declare_inputs(
    definition: Any, requests: Sequence[InputRequest]
) -> tuple[list[str], list[str]]:
    """The inputs' names as the recipe spells them, and those to be turned channels first."""
    import tensorflow as tf

    spelled = {_node_of(request.name): request.name for request in requests if request.name}
    holders = {spelled.get(n.name, n.name): n for n in definition.node if n.op == "Placeholder"}
    if not holders:
        raise InputError("The graph's outputs depend on no input. Check outputs.")
    entries = entries_by_name(list(holders), requests, f"The graph's inputs: {listing(holders)}.")
    formats = {n.attr["data_format"].s for n in definition.node if "data_format" in n.attr}
    planar = []
    for name, entry in entries.items():
        request, attributes = requests[entry], holders[name].attr
        declared = tf.TensorShape(attributes["shape"].shape if "shape" in attributes else None)
        # Before TensorFlow 1.2, a placeholder of unknown shape was written as a scalar.
        known = declared.as_list() if declared.rank else []
        sizes = request.shape or known
        if len(sizes) == 4:
            own: Layout = evident_layout(known) or ("nchw" if formats == {b"NCHW"} else "nhwc")
            given = (evident_layout(sizes) or request.layout or own) if request.shape else own
            sizes = in_layout(tuple(sizes), given, own)
            if own == "nhwc" and (request.layout or given) == "nchw":
                planar.append(name)
        if sizes and len(known) in (0, len(sizes)):
            batch = known[0] if known else None
            fixed = [batch, *(size if isinstance(size, int) else None for size in sizes[1:])]
            attributes["shape"].shape.CopyFrom(tf.TensorShape(fixed).as_proto())
    return list(holders), planar


def _convert(
    path: Path, definition: Any, inputs: list[str], outputs: Sequence[str], planar: list[str]
) -> onnx.ModelProto:
    import tf2onnx

    try:
        model, _ = tf2onnx.convert.from_graph_def(
            definition,
            input_names=[_tensor_of(name) for name in inputs],
            output_names=[_tensor_of(name) for name in outputs],
            inputs_as_nchw=[_tensor_of(name) for name in planar],
            tensors_to_rename={_tensor_of(name): name for name in (*inputs, *outputs)},
            opset=_OPSET,
        )
    except Exception as error:  # neither library's errors share a narrower base
        cause = " ".join(str(error).split())
        raise InputError(
            f"tf2onnx cannot convert {path}: {cause:.400}. Check the shapes under inputs, or cut "
            "the graph with inputs and outputs."
        ) from error
    # It leaves the operations that it cannot convert as they were.
    nodes = [node for graph in graphs_in(model.graph) for node in graph.node]
    _refuse_operations(_by_operation([n for n in nodes if not onnx.defs.has(n.op_type)]))
    return model
