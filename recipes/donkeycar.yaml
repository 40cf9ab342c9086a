# A pilot that you trained with DonkeyCar (github.com/autorope/donkeycar) and converted to UFF.
# The .metadata file beside it names the input and the outputs, steering and throttle.
# For INT8, set calibrator.data to the images of a tub.
version: 1
model:
  path: models/mypilot.uff
inputs:
  - shape: [1, 3, 120, 160]
    layout: nchw
    image: {resize: stretch, color: rgb, divide: 255}
