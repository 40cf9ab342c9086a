"""Loading and running engines. It imports neither Hydra nor ONNX."""

from builder.runtime.engine import Engine

__all__ = ["Engine"]
