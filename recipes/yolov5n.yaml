# Ultralytics' YOLOv5n, release 7.0 (github.com/ultralytics/yolov5, GPL-3.0), trained on COCO.
# The export decodes by itself, so the head needs no levels.
version: 1
model:
  path: models/yolov5n.onnx
  url: https://github.com/ultralytics/yolov5/releases/download/v7.0/yolov5n.onnx
  sha256: 04f0e55c26f58d17145b36045780fe1250d5bd2187543e11568e5141d05b3262
inputs:
  - shape: [1, 3, 640, 640]
    image: {resize: letterbox, color: rgb, divide: 255, in_engine: true}
head:
  type: yolov5
  classes: pkg://coco.names
calibrator:
  # 128 images of COCO train2017, packed by Ultralytics. Your own images will serve better.
  data: https://github.com/ultralytics/assets/releases/download/v0.0.0/coco128.zip
  sha256: 61e5e3028863d8ffc3b81d6a514603954889f0edd5e4b44c4ce60b2da99aeb8e
