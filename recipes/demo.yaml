# A small YOLOv4-style detector of coloured shapes. It ships in the package with its images, and
# scripts/train_demo.py makes both.
version: 1
model:
  path: pkg://demo/demo.onnx
inputs:
  - shape: [1, 3, 128, 128]
    image: {resize: stretch, color: rgb, divide: 255, in_engine: true}
head:
  type: yolov4
  classes: [disc, square, triangle]
  levels:
    - {stride: 8, scale_xy: 1.1, anchors: [[16, 16], [26, 26]]}
    - {stride: 16, scale_xy: 1.1, anchors: [[36, 36], [48, 48]]}
calibrator:
  data: pkg://demo/calibration
validation:
  data: pkg://demo/validation
  labels: pkg://demo/labels.json
