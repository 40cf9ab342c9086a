# Ultralytics' YOLOv8n (github.com/ultralytics/ultralytics, AGPL-3.0), trained on COCO.
# For your own export, or a YOLO11 one, set model.path.
version: 1
model:
  path: models/yolov8n.onnx
  url: https://github.com/ultralytics/assets/releases/download/v8.4.0/yolov8n.onnx
  sha256: b2bc52f40e8e1c532427d5bde3575a5d5b571b739fab2c6df443733ed1589cbd
inputs:
  - shape: [1, 3, 640, 640]
    image: {resize: letterbox, color: rgb, divide: 255, in_engine: true}
head:
  type: yolov8
  classes: pkg://coco.names
calibrator:
  # 128 images of COCO train2017, packed by Ultralytics. Your own images will serve better.
  data: https://github.com/ultralytics/assets/releases/download/v0.0.0/coco128.zip
  sha256: 61e5e3028863d8ffc3b81d6a514603954889f0edd5e4b44c4ce60b2da99aeb8e
