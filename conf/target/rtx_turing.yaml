# The RTX 20 series, which TensorRT-RTX serves only on request.
backend: rtx
engine:
  architectures: [sm75]
