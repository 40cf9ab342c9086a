# timm's ResNet-18 (huggingface.co/timm/resnet18.a1_in1k, Apache-2.0), trained on ImageNet-1k.
# It needs the torch extra. The input's size and pre-processing come with the model.
version: 1
model:
  name: timm/resnet18.a1_in1k
calibrator:
  # 128 images of COCO train2017, packed by Ultralytics. Your own images will serve better.
  data: https://github.com/ultralytics/assets/releases/download/v0.0.0/coco128.zip
  sha256: 61e5e3028863d8ffc3b81d6a514603954889f0edd5e4b44c4ce60b2da99aeb8e
