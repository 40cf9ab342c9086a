"""Loading and running engines. It imports neither Hydra nor ONNX."""

from builder.runtime.engine import Engine
from builder.runtime.predictor import Predictor
from builder.runtime.results import Classes, Detections

__all__ = ["Classes", "Detections", "Engine", "Predictor"]
