# Written by agriuq label, which keeps the keys that you add. agriuq train takes it.
model:
  family: lite
  weights: null
data:
  format: geo
  root: .
  images: ../flights
  strokes: true
  labels:
  - plants.gpkg
  - strokes.gpkg
  flights: flights
  windows: windows.gpkg
  block: 48
  classes:
    soil: '#5c4b3c'
    plant: '#009e73'
