"""Predicting on photos and orthomosaics, and writing the results as map files."""
