"""YOLOv5 checkpoints, torch.export files, and timm's and torchvision's models by name.

Each kind imports what it needs only when it is used: a YOLOv5 checkpoint needs no PyTorch.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from builder.completion import Description
from builder.recipe.shapes import InputRequest
from builder.sources import ModelSource

if TYPE_CHECKING:
    import onnx_graphsurgeon as gs


def parse(
    source: ModelSource, inputs: tuple[InputRequest, ...], outputs: tuple[str, ...]
) -> "gs.Graph":
    return _reader(source).parse(source, inputs, outputs)


def describe(source: ModelSource) -> Description:
    return _reader(source).describe(source)


def download_weights(name: str, target: Path) -> None:
    from builder.parsers.pytorch import named

    named.download_weights(name, target)


def _reader(source: ModelSource) -> Any:
    from builder.parsers.pytorch import exported, named, yolov5
    from builder.parsers.pytorch.archive import Archive

    if source.standin or source.name:
        return named if source.name else yolov5
    with Archive(source.files[0].path) as archive:
        return yolov5 if archive.is_checkpoint else exported
