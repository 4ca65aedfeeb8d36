"""Synthetic data, for a first run without a download."""
