"""Segmentation, calibration and uncertainty metrics, accumulated in constant memory.

Each accumulator has `update`, `merge` and `compute`. Counts are int64 and sums float64, so they
stay accurate over billions of pixels.
"""
