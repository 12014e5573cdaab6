"""One rule for each ONNX operator, by family. Importing the package fills `registry.RULES`."""

from . import convolution, elementwise, movement, pooling, products, reductions

__all__ = ["convolution", "elementwise", "movement", "pooling", "products", "reductions"]
