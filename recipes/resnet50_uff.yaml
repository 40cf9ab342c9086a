# NVIDIA's ResNet-50, trained on ImageNet: data/resnet50 in the packages of TensorRT 8.
# Like NVIDIA's sample, this feeds it pixels from 0 to 255.
version: 1
model:
  path: models/resnet50-infer-5.uff
inputs:
  - name: input
    shape: [1, 3, 224, 224]
    layout: nchw
    image: {resize: stretch, color: rgb, divide: 1}
outputs: [GPU_0/tower_0/Softmax]
calibrator:
  # 128 images of COCO train2017, packed by Ultralytics. Your own images will serve better.
  data: https://github.com/ultralytics/assets/releases/download/v0.0.0/coco128.zip
  sha256: 61e5e3028863d8ffc3b81d6a514603954889f0edd5e4b44c4ce60b2da99aeb8e
