"""One module per source format, each returning an ONNX graph."""
