"""The type and shape of every tensor for given input shapes, without running the model.

ONNX's whole-graph inference gives up on computed shapes and lets impossible Reshapes through. A
trace infers one node at a time, evaluates the small tensors on the way, and names the node that
fails.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter, dtype_to_onnx

from builder.errors import InputError
from builder.graph.edit import describe, sources
from builder.tensors import UNKNOWN_SIZE, Shape

_LARGEST_SHAPE_VALUE = 1024
# Their results are random, or they are the very thing that TensorRT must see.
_NEVER_EVALUATED = re.compile("Random|Bernoulli|Multinomial|Dropout|.*uantizeLinear|If|Loop|Scan")


class ShapeError(InputError):
    pass


@dataclass(frozen=True)
class Known:
    type: onnx.TypeProto
    shape: Shape | None = None  # None unless every dimension is known
    value: NDArray | None = None

    @property
    def dtype(self) -> np.dtype | None:
        element = self.type.tensor_type.elem_type
        return helper.tensor_dtype_to_np_dtype(element) if element else None

    @property
    def partial_shape(self) -> Shape:
        dimensions = self.type.tensor_type.shape.dim
        return tuple(d.dim_value if d.HasField("dim_value") else UNKNOWN_SIZE for d in dimensions)


def _known(dtype: Any, shape: Shape | None, value: NDArray | None = None) -> Known:
    return Known(helper.make_tensor_type_proto(dtype_to_onnx(dtype), shape), shape, value)


class Trace:
    def __init__(
        self, graph: gs.Graph, shapes: dict[str, Shape], largest_value: int = _LARGEST_SHAPE_VALUE
    ) -> None:
        self._opset = graph.opset
        self._largest_value = largest_value
        self._known = {t.name: _known(t.dtype, shapes.get(t.name)) for t in graph.inputs}

    def __getitem__(self, tensor: gs.Tensor) -> Known:
        if isinstance(tensor, gs.Constant):
            has_array = isinstance(tensor.dtype, np.dtype)
            return _known(tensor.dtype, tuple(tensor.shape), tensor.values if has_array else None)
        return self._known.get(tensor.name) or Known(onnx.TypeProto())

    def visit(self, node: gs.Node) -> None:
        inputs = {tensor.name: self[tensor] for tensor in sources(node)}
        if node.domain:
            self._known |= {tensor.name: self._declared(tensor, node) for tensor in node.outputs}
        if node.domain or not all(known.type.WhichOneof("value") for known in inputs.values()):
            return
        proto = OnnxExporter.export_node(node)
        try:
            outputs = self._infer(proto, inputs)
            _check_what_onnx_does_not(node, inputs, outputs)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            shapes = " and ".join(str(list(known.partial_shape)) for known in inputs.values())
            cause = re.sub(r"\[\w+Error\] ?", "", str(error)).strip().splitlines()[0].rstrip(".")
            raise ShapeError(f"{describe(node)} cannot take {shapes}: {cause}") from error
        self._known |= outputs | self._evaluate(node, proto, inputs, outputs)

    def _declared(self, tensor: gs.Variable, node: gs.Node) -> Known:
        """What the file says that a custom node returns, at the batch of its first input."""
        first = self[node.inputs[0]] if node.inputs else Known(onnx.TypeProto())
        dtype = tensor.dtype or first.dtype or np.float32
        if not tensor.shape or not first.shape:
            return _known(dtype, None)
        shape = (first.shape[0], *tensor.shape[1:])
        return _known(dtype, shape if all(isinstance(size, int) for size in shape) else None)

    def _infer(self, proto: onnx.NodeProto, inputs: dict[str, Known]) -> dict[str, Known]:
        types = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(proto.op_type, self._opset),
            proto,
            {name: known.type for name, known in inputs.items()},
            {
                name: numpy_helper.from_array(known.value)
                for name, known in inputs.items()
                if known.value is not None and known.value.size <= _LARGEST_SHAPE_VALUE
            },
            opset_imports=[helper.make_opsetid("", self._opset)],
        )
        outputs = {}
        for name, kind in types.items():
            shape = Known(kind).partial_shape
            complete = kind.tensor_type.HasField("shape") and UNKNOWN_SIZE not in shape
            outputs[name] = Known(kind, shape if complete else None)
        return outputs

    def _evaluate(
        self,
        node: gs.Node,
        proto: onnx.NodeProto,
        inputs: dict[str, Known],
        outputs: dict[str, Known],
    ) -> dict[str, Known]:
        if node.op in ("Shape", "Size"):
            (source,) = inputs.values()
            if source.shape is None:
                return {}
            sizes = source.shape[node.attrs.get("start", 0) : node.attrs.get("end")]
            value = np.array(sizes if node.op == "Shape" else math.prod(sizes), np.int64)
            return {node.outputs[0].name: _known(value.dtype, value.shape, value)}
        values = {name: known.value for name, known in inputs.items() if known.value is not None}
        if len(values) < len(inputs) or _NEVER_EVALUATED.match(node.op):
            return {}
        # A result no larger than its sources is always worth having: a transposed weight, say.
        limit = max(self._largest_value, sum(value.size for value in values.values()))
        if any(k.shape is None or math.prod(k.shape) > limit for k in outputs.values()):
            return {}
        from onnx.reference import ReferenceEvaluator

        try:
            with np.errstate(all="ignore"):
                results = ReferenceEvaluator(proto, opsets={"": self._opset}).run(None, values)
        except (NotImplementedError, RuntimeError, TypeError, ValueError, IndexError):
            return {}  # the node stays in the graph, for TensorRT to compute
        return {
            name: Known(known.type, known.shape, np.asarray(result, known.dtype))
            for (name, result) in zip(proto.output, results, strict=False)
            if (known := outputs.get(name)) and np.shape(result) == known.shape
        }


def _check_what_onnx_does_not(
    node: gs.Node, inputs: dict[str, Known], outputs: dict[str, Known]
) -> None:
    def refuse(cause: str) -> None:
        raise onnx.shape_inference.InferenceError(cause)

    shapes = [inputs[tensor.name].shape for tensor in node.inputs if tensor.name]
    result = outputs.get(node.outputs[0].name)
    if result is None or not shapes or (first := shapes[0]) is None:
        return
    if node.op == "Reshape" and result.shape and math.prod(first) != math.prod(result.shape):
        refuse(f"it reshapes to {list(result.shape)}")
    if node.op == "Conv" and (kernel := shapes[1]):
        channels = kernel[1] * node.attrs.get("group", 1)
        if first[1] != channels:
            refuse(f"it needs {channels} channels")
    if node.op == "Gemm" and (matrix := shapes[1]):
        inner = first[1 - node.attrs.get("transA", 0)]
        if inner != matrix[node.attrs.get("transB", 0)]:
            refuse("the inner dimensions differ")
    if node.op in ("Conv", "MaxPool", "AveragePool"):
        sizes = [d.dim_value for d in result.type.tensor_type.shape.dim if d.HasField("dim_value")]
        if min(sizes, default=1) < 1:
            refuse("the input is smaller than the kernel")


def trace(
    graph: gs.Graph, shapes: dict[str, Shape], largest_value: int = _LARGEST_SHAPE_VALUE
) -> Trace:
    """Inputs missing from `shapes` have no known shape."""
    traced = Trace(graph, shapes, largest_value)
    for node in graph.nodes:
        traced.visit(node)
    return traced
