"""Running statistics of an output's channels, and the scale that each channel's error is judged against.

Nothing in a graph says which axis holds the channels, so the slices along every axis are taken in turn.
"""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Array

# Scores and probabilities run from 0 to 1 whatever lies beside them. So the *unit*, which says what is too small to
# matter, is an output's range but never more than 1.
_ROUNDING = 1 / 256
_QUIET = 0.1
_CONSTANT = 0.01


@dataclass(frozen=True)
class ChannelErrors:
    """Each channel's squared error as a share of its scale, and the standard error of that."""

    share: Array
    error: Array


def channel_axes(shape: tuple[int, ...]) -> list[int | None]:
    """None stands for the whole output as one channel."""
    return [*(axis for axis, size in enumerate(shape) if size > 1)] or [None]


class Channels:
    """The slices of one output along one axis. Memory does not grow with the number of samples."""

    def __init__(self, axis: int | None, seeded: bool) -> None:
        self.axis = axis
        self._seeded = seeded
        self._samples = 0
        self._elements = 0
        self._origin: Array | None = None
        self._sums: Array = np.zeros((4, 1))
        self._lowest: Array = np.array(np.inf)
        self._highest: Array = np.array(-np.inf)

    def add(self, source: Array, squared_error: Array) -> None:
        across = tuple(axis for axis in range(source.ndim) if axis != self.axis)
        if self._origin is None:
            # Sums of squares are taken about the first sample's means, or a large offset would swamp them.
            self._origin = source.mean(across, keepdims=True)
        centred = source - self._origin
        error = squared_error.sum(across)
        self._sums = self._sums + np.reshape(
            [centred.sum(across), np.square(centred).sum(across), error, error**2], (4, -1)
        )
        self._lowest = np.minimum(self._lowest, np.ravel(source.min(across)))
        self._highest = np.maximum(self._highest, np.ravel(source.max(across)))
        self._samples += 1
        self._elements += source.size // self._sums.shape[1]

    def variances(self) -> Array:
        """What each channel's mean squared error is judged against: its own variance, unless it barely moves."""
        assert self._origin is not None
        shift = self._sums[0] / self._elements
        means = self._origin.ravel() + shift
        variances = np.maximum(self._sums[1] / self._elements - shift**2, 0)
        unit = min(1.0, float(self._highest.max() - self._lowest.min())) or float(np.abs(means).max()) or 1.0
        live = self._highest - self._lowest > np.maximum(_ROUNDING * unit, _CONSTANT * np.minimum(np.abs(means), 1))
        floor = (_QUIET * unit) ** 2 * self._samples / self._elements
        if self._seeded:
            # Made-up inputs all get much the same answer, so what sets the channels apart counts as signal too.
            spread = min(1.0, float(means.var() + variances.mean()))
            floor = max(floor, spread * self._samples / self._elements)
            variances = variances + np.minimum(means**2, (means - means.mean()) ** 2)
        variances = np.maximum(variances, floor)
        return np.where(live, variances, np.maximum(variances, variances[live].min())) if live.any() else variances

    def errors(self, pool: int = 1) -> ChannelErrors:
        """For runs of `pool` neighbouring channels."""
        starts = np.arange(0, self._sums.shape[1], pool)
        mean = self._sums[2] / self._samples
        variance_of_mean = np.maximum(self._sums[3] / self._samples - mean**2, 0) / max(1, self._samples - 1)
        scale = np.add.reduceat(self.variances(), starts) * self._elements / self._samples
        return ChannelErrors(
            np.add.reduceat(mean, starts) / scale, np.sqrt(np.add.reduceat(variance_of_mean, starts)) / scale
        )


def squared_error(source: Array, other: Array) -> Array:
    """Element by element, leaving out what rounding a score to eight bits would cause."""
    rounding = _ROUNDING / 2 * min(1.0, float(np.ptp(source)))
    error = np.abs(other - source)
    return np.asarray(np.square(np.minimum(error, math.sqrt(np.finfo(np.float32).max))) * (error > rounding))
