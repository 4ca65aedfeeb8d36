"""Scoring runs: on labelled images, under distribution shift, on OOD input and side by side."""
