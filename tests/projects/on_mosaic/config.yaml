# Written by agriuq label, which keeps the keys that you add. agriuq train takes it.
model:
  family: lite
  weights: null
data:
  format: geo
  root: .
  images: ../field.tif
  strokes: true
  labels:
  - plants.gpkg
  - strokes.gpkg
  windows: windows.gpkg
  block: 48
  draft: exg
  draft_range:
  - 0.0958
  - 0.1448
  classes:
    soil: '#5c4b3c'
    crop: '#009e73'
    weed: '#e69f00'
