"""The compiled back end: a run's networks as one graph, which ONNX Runtime runs on a CPU."""
