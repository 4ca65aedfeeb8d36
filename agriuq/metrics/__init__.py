"""Accumulators with `update`, `merge` and `compute`, whose state has a fixed size.

Counts are int64 and sums float64, so they stay right over billions of pixels.
"""
