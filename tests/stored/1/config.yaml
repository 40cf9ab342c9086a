version: 1
parser: null
model:
  path: pkg://demo/demo.onnx
  url: null
  sha256: null
  config: null
  name: null
  architecture: null
standin: false
inputs:
- name: null
  shape: [1, 3, 128, 128]
  layout: null
  image:
    resize: stretch
    interpolation: linear
    pad: 114
    crop_fraction: 0.875
    color: rgb
    divide: 255.0
    mean: 0.0
    std: 1.0
    in_engine: true
outputs: []
batch: null
head:
  type: yolov4
  classes: [disc, square, triangle]
  levels:
  - stride: 8
    anchors: [[16.0, 16.0], [26.0, 26.0]]
    scale_xy: 1.1
    new_coords: null
  - stride: 16
    anchors: [[36.0, 36.0], [48.0, 48.0]]
    scale_xy: 1.1
    new_coords: null
  priors: null
  new_coords: false
  format: detections
nms:
  score_threshold: 0.25
  iou_threshold: 0.45
  max_detections: 100
  max_candidates: 1024
  multi_label: false
  plugin: null
precision: int8
layers:
  fp32: []
  fp16: []
rewrites:
  mish: true
  pools: true
  alignment: true
calibrator:
  method: mse
  percentile: 99.999
  data: pkg://demo/calibration
  sha256: null
  samples: null
  device: auto
cache:
  dir: outputs/.cache
  calibration: null
  timing: null
validation:
  enabled: true
  data: pkg://demo/validation
  labels: pkg://demo/labels.json
  samples: 1024
  max_drop: 0.04
backend: auto
engine:
  workspace: '4GiB'
  optimization_level: null
  profiles: []
  io: []
  sparsity: false
  refit: false
  version_compatible: false
  hardware_compatibility: null
  architectures: []
  aux_streams: null
  tactic_sources: null
  dla_core: null
  gpu_fallback: false
  error_on_timing_cache_miss: false
  plugins: []
output_dir: outputs
