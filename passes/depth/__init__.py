"""Making a model shallower: dropping residual branches, and merging linear layers."""

from .technique import DropBlocks

__all__ = ["DropBlocks"]
