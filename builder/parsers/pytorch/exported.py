"""Files of torch.export.save."""

import tempfile
from pathlib import Path
from typing import Any

import onnx_graphsurgeon as gs

from builder.completion import Description
from builder.parsers.pytorch.archive import Archive
from builder.parsers.pytorch.conversion import explained, require_extra, to_graph
from builder.parsers.pytorch.vetting import write_vetted_copy
from builder.recipe.shapes import InputRequest
from builder.sources import ModelSource


def parse(
    source: ModelSource, inputs: tuple[InputRequest, ...], outputs: tuple[str, ...]
) -> gs.Graph:
    path = source.files[0].path
    with tempfile.TemporaryDirectory() as folder, Archive(path) as archive:
        vetted = Path(folder, "model.pt2")
        names = write_vetted_copy(archive, vetted)
        require_extra(f"{path}, a torch.export file,", "torch", "onnxscript")
        with explained(f"PyTorch cannot load {path}", "Export it again with this PyTorch."):
            from torch.export.pt2_archive._package import load_pt2

            # torch.export.load would hide the cause of a failure behind a try at an older format.
            (program,) = load_pt2(str(vetted)).exported_programs.values()
    given = [spec.arg.name for spec in program.graph_signature.input_specs if _is_fed(spec)]
    return to_graph(str(path), program, outputs, input_names=given, output_names=names)


def _is_fed(spec: Any) -> bool:
    """Unlike a weight, or an argument such as a flag, which the export has fixed."""
    return spec.kind.name == "USER_INPUT" and not hasattr(spec.arg, "value")


def describe(source: ModelSource) -> Description:
    return Description()
