"""Models as ONNX files that the peers can read too."""

from pathlib import Path

import onnx

from builder.parsers.standin import yolov4


def write_standin(path: Path, batch: int = 1) -> Path:
    """At opset 13, with its weights not listed as inputs, which is what the peers need."""
    model = yolov4(classes=2)
    del model.graph.input[1:]
    for tensor in (*model.graph.input, *model.graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_value = batch
    model = onnx.version_converter.convert_version(model, 13)
    model.ir_version = 8
    onnx.save(model, path)
    return path


def write_timm(name: str, path: Path, batch: int = 1, pretrained: bool = True) -> Path:
    import timm
    import torch

    model = timm.create_model(name, pretrained=pretrained).eval()
    example = (torch.zeros(batch, 3, 224, 224),)
    torch.onnx.export(model, example, path, input_names=["images"], opset_version=17, dynamo=False)
    return path
