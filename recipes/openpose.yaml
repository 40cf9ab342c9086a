# OpenPose as openpose-plus, now HyperPose (github.com/tensorlayer/HyperPose), exports it to UFF.
# The outputs are the joints' confidence maps and the part affinity fields.
version: 1
model:
  path: models/hao28-600000-256x384.uff
inputs:
  - name: image
    shape: [1, 3, 256, 384]
    layout: nchw
    image: {resize: stretch, color: rgb, divide: 255}
outputs: [outputs/conf, outputs/paf]
calibrator:
  # 128 images of COCO train2017, packed by Ultralytics. Your own images will serve better.
  data: https://github.com/ultralytics/assets/releases/download/v0.0.0/coco128.zip
  sha256: 61e5e3028863d8ffc3b81d6a514603954889f0edd5e4b44c4ce60b2da99aeb8e
