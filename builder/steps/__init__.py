"""The cached steps of a build.

A step takes an empty folder, typed settings and earlier steps' entries; it writes files into the
folder and returns a small record. Steps import NumPy, ONNX and OpenCV inside their bodies, because
an unchanged build names every step, runs none, and cannot afford those imports.
"""
