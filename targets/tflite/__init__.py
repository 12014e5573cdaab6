"""The LiteRT back end. It writes `.tflite` files directly, arranged so that XNNPACK runs as much as it can."""

from .backend import TFLiteBackend
from .runtime import partitions

__all__ = ["TFLiteBackend", "partitions"]
