"""Aligning the flights of a season with each other, so that one layout fits them all."""
