"""Running a convolutional network, or its later stages, on smaller images."""

from .technique import LowerResolution

__all__ = ["LowerResolution"]
