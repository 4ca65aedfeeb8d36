# Written by agriuq label. Its data keys hold for this flight alone.
orthomosaic: 2026-05-08.tif
file_state: [5866433, 51385, 1798800282291964275]
lattice: [40.91324200913243, 0.0, -29.570853784680367, 0.0, 38.35616438356165, -16.766346275806427]
data:
  block: 38
  draft: exg
  draft_range: [0.0589, 0.0934]
