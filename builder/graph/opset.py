"""Bringing a model up to one operator set, so that later steps write one spelling."""

import onnx
from onnx import helper, version_converter

from builder.errors import InputError
from builder.graph.files import graphs_in

OPSET = 19  # the first with FP16 and FP8 in QuantizeLinear
_FIRST_WITH_HALF_PIXELS = 11


def opset_of(model: onnx.ModelProto) -> int:
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)


def upgrade(model: onnx.ModelProto, opset: int = OPSET) -> onnx.ModelProto:
    original = opset_of(model)
    if original >= opset:
        return model
    model.ir_version = max(model.ir_version, 4)  # before 4, every weight had to be an input too
    try:
        upgraded = version_converter.convert_version(model, opset)
    except (RuntimeError, version_converter.ConvertError) as error:
        cause = str(error).rpartition("failed: ")[2].strip()
        raise InputError(
            f"The model cannot be converted from opset {original} to {opset}: {cause} "
            f"Export it again with opset {opset}."
        ) from error
    if original < _FIRST_WITH_HALF_PIXELS:
        _keep_old_resize_rule(upgraded)
    return upgraded


def _keep_old_resize_rule(model: onnx.ModelProto) -> None:
    """ONNX's converter leaves the newer defaults in force, which shift the picture."""
    rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    for graph in graphs_in(model.graph):
        for node in graph.node:
            if node.op_type == "Resize":
                others = [attribute for attribute in node.attribute if attribute.name not in rule]
                del node.attribute[:]
                node.attribute.extend([*others, *(helper.make_attribute(*a) for a in rule.items())])
                if len(node.input) > 1:
                    node.input[1] = ""  # a region of interest that this rule does not read
