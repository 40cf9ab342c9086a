"""A torch.nn.Module without its code: what it is called, and what it holds."""

from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from builder.errors import InputError
from builder.parsers.pytorch.checkpoint import Inert

MOST_MODULES = 10_000
DEEPEST = 32


@dataclass
class Module:
    kind: str  # its class's name
    attributes: dict[str, Any] = field(default_factory=dict)  # parameters and buffers too
    children: dict[str, "Module"] = field(default_factory=dict)

    def tensor(self, name: str) -> NDArray:
        values = self.attributes[name]
        if isinstance(values, list | tuple) or values is None:
            raise TypeError(f"{name} of {self.kind} is not a tensor")
        return np.asarray(values, np.float32)

    def pair(self, name: str) -> list[int]:
        """A size that PyTorch takes as one number, or as height and width."""
        value = self.attributes[name]
        height, width = value if isinstance(value, tuple | list) else (value, value)
        return [int(height), int(width)]


def module_tree(root: Inert) -> Module:
    seen = count(1)

    def convert(pickled: Inert, depth: int) -> Module:
        if depth > DEEPEST or next(seen) > MOST_MODULES:
            raise InputError(
                f"The checkpoint has more than {MOST_MODULES} modules, or nests them more than "
                f"{DEEPEST} deep: the limits."
            )
        state = pickled.state
        inner = state["_modules"].items()
        return Module(
            pickled.origin.rpartition(".")[2],
            {**state, **state["_parameters"], **state["_buffers"]},
            {name: convert(child, depth + 1) for name, child in inner if child is not None},
        )

    return convert(root, 0)
