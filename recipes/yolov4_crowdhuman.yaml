# FastMOT's person detector: YOLOv4 trained on CrowdHuman (github.com/GeekAlexis/FastMOT, MIT).
# The file is the one that its scripts/download_models.sh fetches; no checksum is published.
# standin=true builds the same network with seeded weights instead, and downloads nothing.
version: 1
model:
  path: models/yolov4_crowdhuman.onnx
  url: https://drive.usercontent.google.com/download?id=1-kXZpA6y8pNbDMMD7N--IWIjwqqnAIGZ&export=download&confirm=t
  architecture: yolov4
inputs:
  - shape: [1, 3, 512, 512]
    image: {resize: stretch, color: rgb, divide: 255, in_engine: true}
head:
  type: yolov4
  classes: [head, person]
  levels:
    - {stride: 8, scale_xy: 1.2, anchors: [[11, 22], [24, 60], [37, 116]]}
    - {stride: 16, scale_xy: 1.1, anchors: [[54, 186], [69, 268], [89, 369]]}
    - {stride: 32, scale_xy: 1.05, anchors: [[126, 491], [194, 314], [278, 520]]}
precision: fp16
calibrator:
  # 128 images of COCO train2017, packed by Ultralytics. Your own images will serve better.
  data: https://github.com/ultralytics/assets/releases/download/v0.0.0/coco128.zip
  sha256: 61e5e3028863d8ffc3b81d6a514603954889f0edd5e4b44c4ce60b2da99aeb8e
