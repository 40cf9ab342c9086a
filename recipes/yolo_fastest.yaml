# Yolo-Fastest 1.1 (github.com/dog-qiuqiu/Yolo-Fastest, public domain), trained on COCO: its
# author's Darknet files. The head repeats the cfg, so that model.path may name an ONNX conversion.
version: 1
model:
  path: models/yolo-fastest-1.1.weights
  url: https://raw.githubusercontent.com/dog-qiuqiu/Yolo-Fastest/96a2900d/ModelZoo/yolo-fastest-1.1_coco/yolo-fastest-1.1.weights
  sha256: 1c445c42bbd6df63edea2cc69f99667b5650d663ca11e34b116240740cd42890
  config: https://raw.githubusercontent.com/dog-qiuqiu/Yolo-Fastest/96a2900d/ModelZoo/yolo-fastest-1.1_coco/yolo-fastest-1.1.cfg
inputs:
  - shape: [1, 3, 320, 320]
    image: {resize: stretch, color: rgb, divide: 255, in_engine: true}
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
