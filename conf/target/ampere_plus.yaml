# Standard TensorRT, one engine for Ampere and every later GPU, at some cost in speed.
backend: tensorrt
engine: {hardware_compatibility: ampere_plus}
