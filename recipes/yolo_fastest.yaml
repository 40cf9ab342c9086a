# Yolo-Fastest 1.1 (github.com/dog-qiuqiu/Yolo-Fastest, public domain), trained on COCO.
# Its author publishes Darknet files, in ModelZoo/yolo-fastest-1.1_coco: convert them to ONNX.
version: 1
model:
  path: models/yolo-fastest-1.1.onnx
inputs:
  - shape: [1, 3, 320, 320]
    image: {resize: stretch, color: rgb, divide: 255}
head:
  type: yolov4
  classes: pkg://coco.names
  levels:
    - {stride: 32, anchors: [[115, 73], [119, 199], [242, 238]]}
    - {stride: 16, anchors: [[12, 18], [37, 49], [52, 132]]}
calibrator:
  # 128 images of COCO train2017, packed by Ultralytics. Your own images will serve better.
  data: https://github.com/ultralytics/assets/releases/download/v0.0.0/coco128.zip
  sha256: 61e5e3028863d8ffc3b81d6a514603954889f0edd5e4b44c4ce60b2da99aeb8e
