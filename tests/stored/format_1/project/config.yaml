# Written by agriuq label, which keeps the keys that you add. agriuq train takes it.
model:
  family: segformer
  weights: backbone
data:
  format: geo
  root: /trial/project
  images: /trial/data/field.tif
  strokes: true
  labels:
  - plants.gpkg
  - strokes.gpkg
  windows: windows.gpkg
  block: 40
  draft: exg
  draft_range:
  - 0.0761
  - 0.1152
  classes:
    soil: '#5c4b3c'
    crop: '#009e73'
    weed: '#e69f00'
method:
  members: 2
train:
  steps: 100
  crop: 32
  head_lr: 0.02
  precision: fp32
predict:
  tile: 64
