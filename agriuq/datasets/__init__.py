"""Labelled data: reading each label format, splitting it and checking it."""
