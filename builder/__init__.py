"""A build system for TensorRT engines."""

__version__ = "0.1.0"
