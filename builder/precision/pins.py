"""The layers that a recipe's patterns name."""

from fnmatch import fnmatchcase

import onnx_graphsurgeon as gs

from builder.errors import InputError, choices
from builder.progress import log
from builder.recipe.schema import Layers

_OPERATOR_PREFIX = "op:"


def resolve_pins(graph: gs.Graph, pins: Layers) -> Layers:
    """The same pins, with node names in place of patterns."""
    return Layers(_matching(graph, "fp32", pins.fp32), _matching(graph, "fp16", pins.fp16))


def _matching(graph: gs.Graph, precision: str, patterns: tuple[str, ...]) -> tuple[str, ...]:
    matched: set[str] = set()
    for pattern in patterns:
        by_operator = pattern.startswith(_OPERATOR_PREFIX)
        labels = {n.name: _OPERATOR_PREFIX + n.op if by_operator else n.name for n in graph.nodes}
        found = {
            n for n, label in labels.items() if label == pattern or fnmatchcase(label, pattern)
        }
        if not found:
            operators = sorted({_OPERATOR_PREFIX + node.op for node in graph.nodes})
            existing = operators if by_operator or f"op:{pattern}" in operators else labels
            raise InputError(
                f"layers.{precision} has '{pattern}', which matches no layer. "
                f"{choices(pattern, existing)} Use * for any text, and op:NAME for an operator."
            )
        log.info("layers.%s: '%s' matches %d of %d", precision, pattern, len(found), len(labels))
        matched |= found
    return tuple(sorted(matched))
