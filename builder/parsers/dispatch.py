"""From a model's source to its parser."""

import importlib
from types import ModuleType

from builder.sources import ModelSource

_MODULES = {
    "onnx": "onnx_file",
    "uff": "uff",
    "darknet": "darknet",
    "torch": "pytorch",
    "tensorflow": "frozen_graph",
}


def parser_of(source: ModelSource) -> ModuleType:
    """Each has `parse(source, inputs, outputs)`, which returns a normalized graph."""
    return importlib.import_module(f"builder.parsers.{_MODULES[source.parser]}")
