"""Raster and vector reading and writing, with bands, windows and coordinate systems."""
