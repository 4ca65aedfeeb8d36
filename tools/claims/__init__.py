"""The study that tests the papers' claims, which `tools/study.py` runs."""
