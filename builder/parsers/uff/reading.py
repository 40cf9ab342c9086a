"""A UFF file, binary or text, to its nodes; and DonkeyCar's side file to its names."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from builder.errors import InputError
from builder.graph.files import diagnose
from builder.parsers.uff.nodes import Node
from builder.parsers.uff.schema import MetaGraph

LARGEST_FILE = 2**31 - 1  # protobuf's limit
LARGEST_TEXT = 2**23
MOST_NODES = 50_000
_LARGEST_METADATA = 2**20
_TEXT_START = re.compile(rb"\s*(#.*\s+)?(version\s*:|node\s*\{)")
_SKIPPED_WEIGHTS = re.compile(rb"\(\.\.\.\d+ bytes skipped\.\.\.\)")


def read_nodes(path: Path) -> dict[str, Node]:
    model = _read_message(path)
    graph = next((graph for graph in model.graphs if graph.id == "main"), model.graphs[0])
    if len(graph.nodes) > MOST_NODES:
        raise InputError(f"{path} has {len(graph.nodes)} nodes, over the limit of {MOST_NODES}.")
    nodes: dict[str, Node] = {}
    for message in graph.nodes:
        if not message.id or message.id in nodes:
            raise InputError(
                f"{path} has a node whose id, '{message.id:.200}', is empty or repeated. "
                "Convert the model again."
            )
        nodes[message.id] = Node(message, model.referenced_data)
    return nodes


def _read_message(path: Path) -> Any:
    size = path.stat().st_size
    if size > LARGEST_FILE:
        raise InputError(f"{path} is over 2 GiB, which no UFF file can be. Check model.path.")
    # Mapped, because protobuf makes its own copy.
    content, model = np.memmap(path, np.uint8, "r").data if size else memoryview(b""), MetaGraph()
    if start := _TEXT_START.match(bytes(content[:1024])):
        _refuse_unusable_text(path, content, start[2])
        try:
            text_format.Parse(str(content, "utf-8"), model)
        except (text_format.ParseError, ValueError) as error:
            raise InputError(f"{path} is not UFF text: {error!s:.200}. Copy it again.") from error
    else:
        try:
            model.ParseFromString(content)
        except DecodeError:
            model.Clear()
    if not model.graphs:
        raise InputError(f"{path} is not a UFF model: {diagnose(path)}.")
    return model


def _refuse_unusable_text(path: Path, content: memoryview, start: bytes) -> None:
    if start.startswith(b"node"):
        raise InputError(f"{path} is a TensorFlow graph as text, not UFF. Give the frozen .pb.")
    if _SKIPPED_WEIGHTS.search(content, 0, LARGEST_TEXT):
        raise InputError(
            f"{path} is a text dump without weights: the converter wrote 'bytes skipped' in their "
            "place. Set model.path to the binary .uff that was written with it."
        )
    if len(content) > LARGEST_TEXT:
        raise InputError(f"{path} is UFF text of over 8 MiB, the limit. Give the binary .uff.")


def read_metadata(path: Path) -> tuple[list[str], list[str]]:
    """The names of the inputs, and of the outputs."""
    try:
        with path.open("rb") as file:
            content = json.loads(file.read(_LARGEST_METADATA))
        inputs, outputs = content["input_names"], content["output_names"]
        if isinstance(inputs, list) and all(isinstance(name, str) for name in inputs + outputs):
            return inputs, outputs
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise InputError(
        f"{path} must be JSON of at most 1 MiB with two lists of node ids, input_names and "
        "output_names. Correct it, or remove it and name them in the recipe."
    )
