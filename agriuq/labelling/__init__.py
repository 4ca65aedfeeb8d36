"""Labelling with the help of a model: check windows, and the page of `agriuq label`."""
