data:
  format: geo
  root: data
  images: field.tif
  labels: labels.gpkg
  classes:
  - soil
  - crop
  - weed
  block: 32
  windows: windows.gpkg
model:
  family: segformer
  weights: backbone
method:
  members: 2
train:
  steps: 200
  crop: 32
  batch_size: 8
  precision: fp32
  head_lr: 0.02
predict:
  tile: 64
