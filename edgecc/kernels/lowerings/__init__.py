"""One small function for each operator of the normal form. Importing a module registers its operators."""

from . import elementwise, indexing, layers, movement, quantization, ragged, reductions, suppression
from .registry import LOWERINGS

__all__ = [
    "LOWERINGS",
    "elementwise",
    "indexing",
    "layers",
    "movement",
    "quantization",
    "ragged",
    "reductions",
    "suppression",
]
