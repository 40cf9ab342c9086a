"""A build system for TensorRT engines."""

from typing import Any

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # On demand, since the runtime lives in this package too and must not import Hydra.
    if name == "build":
        from builder.api import build

        return build
    raise AttributeError(f"module 'builder' has no attribute '{name}'")
