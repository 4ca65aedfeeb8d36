"""Weak labels, which are a draft and strokes, and the check windows that judge their model."""
