# SSD-MobileNet v2 from TensorFlow's Object Detection API (ssd_mobilenet_v2_coco_2018_03_29), as
# convert-to-uff writes it with the GridAnchor_TRT, FlattenConcat_TRT and NMS_TRT plugins.
# The outputs are NMS [N, 1, 100, 7] and its count, NMS_1. Thresholds are those in the file.
version: 1
model:
  path: models/ssd_mobilenet_v2_coco.uff
inputs:
  - name: Input
    shape: [1, 3, 300, 300]
    layout: nchw
    image: {resize: stretch, color: rgb, divide: 255, mean: 0.5, std: 0.5}
outputs: [MarkOutput_0]
calibrator:
  # 128 images of COCO train2017, packed by Ultralytics. Your own images will serve better.
  data: https://github.com/ultralytics/assets/releases/download/v0.0.0/coco128.zip
  sha256: 61e5e3028863d8ffc3b81d6a514603954889f0edd5e4b44c4ce60b2da99aeb8e
