"""The evenly spaced values that an integer tensor can stand for."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from edgecc.arrays import Array
from edgecc.precision import Precision

# Products of two scales must stay normal float32 numbers.
FINEST_SCALE = 2.0**-60


@dataclass(frozen=True)
class Grid:
    """real = scale * (stored - zero_point). A 16-bit grid is symmetric, as integer kernels require."""

    scale: float
    zero_point: int
    bits: int

    @classmethod
    def spanning(cls, low: float, high: float, bits: int, *, symmetric: bool = False) -> "Grid":
        """The finest grid that covers the range, with zero exactly on it."""
        low, high = min(low, 0.0), max(high, 0.0)
        if low == high:
            high = 1.0
        if symmetric or bits == 16:
            return cls(_stored(max(-low, high) / (2 ** (bits - 1) - 1)), 0, bits)
        # Zero takes the nearest step, and the scale then stretches so that neither end is cut.
        below = min(max(round(255 * -low / (high - low)), low < 0), 255 - (high > 0))
        return cls(_stored(max(-low / max(below, 1), high / max(255 - below, 1))), below - 128, bits)

    @property
    def limits(self) -> tuple[int, int]:
        return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1

    @property
    def low(self) -> float:
        return self.scale * (self.limits[0] - self.zero_point)

    @property
    def high(self) -> float:
        return self.scale * (self.limits[1] - self.zero_point)

    @property
    def dtype(self) -> np.dtype[np.integer]:
        return np.dtype(f"int{self.bits}")

    def no_finer_than(self, scale: float) -> "Grid":
        return self if self.scale >= scale else replace(self, scale=_stored(scale))

    def integers(self, values: Array) -> Array:
        steps = np.rint(values.astype(np.float64) / self.scale) + self.zero_point
        return np.asarray(np.clip(steps, *self.limits), self.dtype)

    def snap(self, values: Tensor) -> Tensor:
        """The nearest values on the grid."""
        lowest, highest = (limit - self.zero_point for limit in self.limits)
        return (values / self.scale).round_().clamp_(lowest, highest).mul_(self.scale)


def activation_bits(precision: Precision) -> int:
    return 16 if precision is Precision.INT16X8 else 8


def _stored(scale: float) -> float:
    return float(np.float32(max(scale, FINEST_SCALE)))
