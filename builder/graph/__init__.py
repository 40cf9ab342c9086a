"""ONNX to ONNX: shapes, rewrites, decode and NMS."""
