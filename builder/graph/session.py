"""Running a graph on the CPU, a sample to a core."""

import gc
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnxruntime as ort
from numpy.typing import NDArray

from builder.errors import InputError
from builder.graph.files import to_proto
from builder.rewrites.mish import spell_out_mish

Tensors = dict[str, NDArray]
T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0))
WORKERS = min(CORES, 8)  # each holds one sample's activations
_SILENT = 4
_MOST_COPIED_WEIGHTS = 200_000_000
_WRONG_FOR_FP8 = ["ReluQuantRewrite", "ClipQuantRewrite"]  # they drop the activation before a Q


class Session:
    def __init__(self, graph: gs.Graph, pooled: bool = True, in_place: bool | None = None) -> None:
        """A pool keeps memory for the next run, which suits one session but not hundreds.

        Weights read `in_place` are slower to compute with, but are not held twice more.
        """
        if any(node.op == "Mish" for node in graph.nodes):
            graph = graph.copy()
            spell_out_mish(graph)  # ONNX Runtime's own is four times slower
        model, weights = to_proto(graph)
        self._fed: Tensors = {}
        if is_huge(graph) if in_place is None else in_place:
            self._fed, weights = weights, {}
            _weights_as_inputs(model, self._fed)
            gc.collect()  # graphs that are done with hold their weights in reference cycles
        options = ort.SessionOptions()
        options.intra_op_num_threads = CORES // WORKERS if pooled else 1
        options.enable_cpu_mem_arena = pooled
        options.log_severity_level = _SILENT
        options.enable_mem_pattern = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Otherwise Q/DQ pairs become integer kernels whose rounding is not TensorRT's.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        arrays = [np.ascontiguousarray(values) for values in weights.values()]
        values = [ort.OrtValue.ortvalue_from_numpy(array) for array in arrays]
        if values:
            options.add_external_initializers(list(weights), values)
        try:
            self._session = ort.InferenceSession(
                model.SerializeToString(),
                options,
                providers=["CPUExecutionProvider"],
                disabled_optimizers=_WRONG_FOR_FP8,
            )
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise _cannot_run(error) from error
        self._weights = arrays, values  # the session may read them in place
        self.inputs = [tensor.name for tensor in graph.inputs]
        self.outputs = [tensor.name for tensor in graph.outputs]

    def __call__(self, feeds: Tensors) -> Tensors:
        try:
            results = self._session.run(
                self.outputs, {n: feeds[n] for n in self.inputs} | self._fed
            )
        except Exception as error:
            raise _cannot_run(error) from error
        return dict(zip(self.outputs, results, strict=True))


def is_huge(graph: gs.Graph) -> bool:
    constants = (t for t in graph.tensors().values() if isinstance(t, gs.Constant))
    return sum(math.prod(tensor.shape) for tensor in constants) > _MOST_COPIED_WEIGHTS


def _weights_as_inputs(model: onnx.ModelProto, weights: Tensors) -> None:
    initializers = model.graph.initializer
    for index in reversed(range(len(initializers))):
        if (tensor := initializers[index]).name in weights:
            model.graph.input.append(
                onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
            del initializers[index]


def _cannot_run(error: Exception) -> InputError:
    cause = " ".join(str(error).split()).rpartition(" : ")[2]
    return InputError(f"ONNX Runtime cannot run the model: {cause:.600}")


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Results in order, with only a few held at a time. Decoding overlaps inference for free."""
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(WORKERS) as pool:
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > WORKERS + 1:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
