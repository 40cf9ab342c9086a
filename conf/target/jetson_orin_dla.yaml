# The first DLA of a Jetson AGX Orin or Orin NX. What a DLA lacks, such as NMS, runs on the GPU.
defaults:
  - target: jetson_orin
precision: fp16
engine: {dla_core: 0, gpu_fallback: true}
