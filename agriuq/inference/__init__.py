"""Inference: loading a saved run, predicting with a sliding window, and exporting to ONNX."""
