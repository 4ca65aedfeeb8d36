"""Reading, tiling, blending and writing images of any size.

Only `reading`, `mosaics` and `writing` need GDAL.
"""
