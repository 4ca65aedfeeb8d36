"""This has moved to `mapping/batch.py`."""

from agriuq.mapping.batch import predict_files as predict_files
