"""Scoring a run on labelled images."""
