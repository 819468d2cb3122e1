"""Training, ONNX export and the shipped models."""
