"""The only code that knows how TensorRT releases differ."""
