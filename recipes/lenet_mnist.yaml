# An MNIST classifier as the UFF samples of TensorRT 8.6 and earlier train and convert it.
# It takes a white digit on black. For INT8, set calibrator.data to a folder of digits.
version: 1
model:
  path: models/lenet5.uff
inputs:
  - shape: [1, 1, 28, 28]
    layout: nchw
    image: {resize: stretch, color: gray, divide: 255}
