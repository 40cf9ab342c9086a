# Any Jetson Orin, on its GPU. Build on the device, with JetPack's own TensorRT.
backend: tensorrt
engine:
  architectures: [sm87]
  workspace: 2GiB # the GPU shares its memory with the system
