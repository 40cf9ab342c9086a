# FastMOT's model (see yolov4_crowdhuman) with the outputs of FastMOT's own plugin, for its
# detector.py to read unchanged.
defaults: [yolov4_crowdhuman, _self_]
inputs:
  - image: {in_engine: false}
head:
  format: fastmot
