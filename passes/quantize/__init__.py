"""Quantization that repairs itself, and half precision."""

from .technique import Quantize

__all__ = ["Quantize"]
