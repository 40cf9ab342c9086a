# Ultralytics' YOLOv5m, release 7.0 (github.com/ultralytics/yolov5, GPL-3.0), trained on COCO.
# Anchors and class names come from the checkpoint.
# standin=true builds the same network with seeded weights instead, and downloads nothing.
version: 1
model:
  path: models/yolov5m.pt
  url: https://github.com/ultralytics/yolov5/releases/download/v7.0/yolov5m.pt
  architecture: yolov5m
inputs:
  - shape: [1, 3, 640, 640]
    image: {resize: letterbox, color: rgb, divide: 255, in_engine: true}
head:
  type: yolov5
calibrator:
  # 128 images of COCO train2017, packed by Ultralytics. Your own images will serve better.
  data: https://github.com/ultralytics/assets/releases/download/v0.0.0/coco128.zip
  sha256: 61e5e3028863d8ffc3b81d6a514603954889f0edd5e4b44c4ce60b2da99aeb8e
