"""Counting plants: splitting a class's mask into single plants, and fitting that to labels."""
