# Written by agriuq label, which keeps the keys that you add. agriuq train takes it.
model:
  family: lite
  weights: null
data:
  format: labelme
  root: .
  images: ../photos
  strokes: true
  labels: strokes
  windows: windows
  block: 48
  draft: exg
  draft_range:
  - 0.0659
  - 0.1007
  classes:
    soil: '#5c4b3c'
    maize: "#009e73"
    weed: "#e69f00"
  points: "points"
