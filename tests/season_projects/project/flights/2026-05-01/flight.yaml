# Written by agriuq label. Its data keys hold for this flight alone.
orthomosaic: 2026-05-01.tif
file_state: [5866430, 118244, 1798800282271964276]
lattice: [51.2, 0.0, 0.0, 0.0, 48.0, 0.0]
data:
  block: 48
  draft: exg
  draft_range: [0.0714, 0.108]
