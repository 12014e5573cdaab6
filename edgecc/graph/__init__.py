"""ONNX graphs: loading, the normal form, channel groups, and running them in onnxruntime and torch."""
