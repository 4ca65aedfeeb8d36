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
  - 0.0923
  - 0.1397
  classes:
    soil: '#5c4b3c'
    maize: "#009e73"
    weed: "#e69f00"
  points: "points.gpkg"
