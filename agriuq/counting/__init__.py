"""Counting plants: splitting a class's mask into single plants, and fitting that to labels.

`predict` imports this to read a calibration, so scipy and skimage load their submodules on use.
"""
