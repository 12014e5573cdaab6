"""The `onnx` back end: the compressed graph itself, for TensorRT to build."""

from .backend import OnnxBackend

__all__ = ["OnnxBackend"]
