"""1x1 convolutions that stay convolutions.

TensorRT-RTX turns a wide one into a matrix product, which needs a Concat's result copied first and
is the slower kernel on few pixels. It leaves a dilated one alone, and dilation means nothing here.
"""

import onnx_graphsurgeon as gs

from builder.graph.edit import producer
from builder.rewrites.convolutions import is_pointwise


def keep_convolutions(graph: gs.Graph, everywhere: bool) -> None:
    for node in filter(is_pointwise, graph.nodes):
        source = producer(node.inputs[0])
        if everywhere or (source and source.op == "Concat"):
            node.attrs.pop("auto_pad", None)  # it pads nothing, and rules out dilation
            node.attrs["dilations"] = [2, 2]
