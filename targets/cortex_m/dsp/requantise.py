"""From a layer's sums to its outputs, in the fewest instructions that give TFLite Micro's bits.

TFLite Micro rounds twice, and a negative number's half goes away from zero. Where a ReLU hides the negative numbers,
a channel's output is a staircase of at most 255 steps in its sum. Any straight line that passes through every step
gives the same outputs for every sum that the weights can reach, so one is sought that a single SMMLA can compute:

    output = saturate((((sum + start) * multiplier >> 32) + addend) >> shift)
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgecc.arrays import Array

from ..layer import Layer

Kind = Literal["one_shift", "own_shifts", "exact"]

_LONGEST_EXACT_SHIFT = 23
_LONGEST_FITTED_SHIFT = 14
_STARTS = 2**20
"""How many values of `start` are tried, at most."""
_UNBOUNDED = 2**62 + 2**61


@dataclass(frozen=True)
class Scheme:
    """Which instructions are used."""

    kind: Kind
    """`one_shift` has the shift inside SSAT, `own_shifts` loads one a channel, and `exact` rounds twice."""
    clamp: tuple[int, int]
    shift: int = 0

    @property
    def words(self) -> int:
        """A channel's constants: multiplier, addend and perhaps shift."""
        return 2 if self.kind == "one_shift" else 3

    @property
    def instructions(self) -> int:
        bounds = (self.clamp[0] > -128) + (self.clamp[1] < 127)
        return {"one_shift": 2, "own_shifts": 3, "exact": 5}[self.kind] + 3 * bounds

    @staticmethod
    def typical(layer: Layer) -> "Scheme":
        return Scheme("own_shifts" if _is_rectified(layer) else "exact", layer.clamp)


@dataclass(frozen=True, eq=False)
class Channels:
    """A layer's output channels. One whose output cannot vary has lost its weights, and with them any wild scale."""

    layer: Layer
    weights: Array
    bias: Array
    multiplier: Array
    shift: Array
    """To the right."""
    least: Array
    most: Array
    """What the sum of weights times inputs can reach."""

    @staticmethod
    def of(layer: Layer) -> "Channels":
        weights, (multiplier, shift) = layer.weights, layer.scaling
        total, size = weights.sum((1, 2, 3), dtype=np.int64), np.abs(weights, dtype=np.int16).sum((1, 2, 3))
        least, most = (-255 * size - total) // 2, (255 * size - total) // 2
        lowest, highest = layer.outputs_at(least + layer.bias), layer.outputs_at(most + layer.bias)
        can_wrap = (shift > 0) | (np.abs(layer.bias.astype(np.int64)) + 128 * size >= 2**31)
        varies = (lowest != highest) | (can_wrap & (size > 0))
        return Channels(
            layer,
            weights * varies[:, None, None, None],
            np.where(varies, layer.bias, (lowest.astype(np.int64) - layer.output_zero) << 15),
            np.where(varies, multiplier.astype(np.int64), 2**30),
            np.where(varies, -shift.astype(np.int64), 14),
            least * varies,
            most * varies,
        )

    def take(self, order: Array) -> "Channels":
        columns = self.weights, self.bias, self.multiplier, self.shift, self.least, self.most
        return Channels(self.layer, *(column[order] for column in columns))


@dataclass(frozen=True, eq=False)
class Requantisation:
    scheme: Scheme
    starts: Array
    """What each channel's accumulator holds before its first product."""
    constants: Array
    """[channels, scheme.words]"""


def requantisation(channels: Channels, raised: Array) -> Requantisation | None:
    """For sums that arrive shifted left by `raised` bits. None if they could overflow, or a scale is a half or more."""
    reach = np.maximum(-channels.least, channels.most)
    if channels.shift.min() < 1 or (np.abs(channels.bias) + reach).max() >= 2**30:
        return None
    clamp = channels.layer.clamp
    if _is_rectified(channels.layer) and clamp[0] < clamp[1] and (reach << raised).max() + _STARTS < 2**31:
        steps, shifts = _steps(channels), np.minimum(channels.shift - 1, _LONGEST_FITTED_SHIFT)
        common = int(shifts.min())
        for scheme, each in (Scheme("one_shift", clamp, common), common), (Scheme("own_shifts", clamp), shifts):
            if (line := _line(channels, steps, raised, each + raised)) is not None:
                return Requantisation(scheme, line[:, 0], line[:, 1 : 1 + scheme.words])
    if channels.shift.max() > _LONGEST_EXACT_SHIFT or ((np.abs(channels.bias) + reach) << raised).max() >= 2**31:
        return None
    addend = (2 * channels.layer.output_zero + 1) << (channels.shift - 1)
    constants = np.stack([channels.multiplier, addend, channels.shift], axis=1)
    return Requantisation(Scheme("exact", clamp), channels.bias << raised, constants)


def _is_rectified(layer: Layer) -> bool:
    return layer.clamp[0] >= layer.output_zero


def _levels(layer: Layer) -> Array:
    return np.arange(layer.clamp[0] + 1, layer.clamp[1] + 1, dtype=np.int64)[:, None]


def _steps(channels: Channels) -> Array:
    """[levels, channels]: the least sum at which the output reaches each level."""
    halves = 2 * (_levels(channels.layer) - channels.layer.output_zero) - 1
    rounded_once = np.minimum(halves << (channels.shift - 1), 2**31)
    return np.asarray(-((2**30 - (rounded_once << 31)) // np.maximum(channels.multiplier, 1)) - channels.bias)


def _line(channels: Channels, steps: Array, raised: Array, shift: Array) -> Array | None:
    """[channels, 4]: start, multiplier, addend and shift. None unless every channel has a line."""
    heights = _levels(channels.layer) << (32 + shift)
    at, before = (np.clip(sums, channels.least, channels.most) << raised for sums in (steps, steps - 1))
    # A shift that is shorter than the channel's own costs the multiplier bits, so both roundings are tried.
    lost_bits = channels.shift - 1 + raised - shift
    slopes = np.stack([channels.multiplier >> lost_bits, -(-channels.multiplier >> lost_bits)])[:, None]
    lows = (heights - at * slopes).max(1, where=steps <= channels.most, initial=-_UNBOUNDED)
    highs = (heights - 1 - before * slopes).min(1, where=steps > channels.least, initial=_UNBOUNDED)
    lows, highs = np.maximum(lows, highs - 2**33), np.minimum(highs, lows + 2**33)
    wider = np.argmax(highs - lows, axis=0)
    slope, low, high = (np.choose(wider, each) for each in (slopes[:, 0], lows, highs))
    if (low > high).any() or (start := _starts(slope, low, high)) is None:
        return None
    addend = (high - start * slope) >> 32
    ends = (((np.stack([channels.least, channels.most]) << raised) + start) * slope >> 32) + addend
    return np.stack([start, slope, addend, shift], axis=1) if np.abs(ends).max() < 2**31 else None


def _starts(slope: Array, low: Array, high: Array) -> Array | None:
    """The addend moves a line by whole multiples of 2^32. These move it the rest of the way to between the bounds."""
    starts, open_channels, tried = np.zeros_like(slope), np.arange(len(slope)), 0
    while open_channels.size:
        if tried >= _STARTS:
            return None
        trials = np.arange(tried, min(tried + min(max(tried, 256), 8192), _STARTS))[:, None]
        fits = (high[open_channels] - trials * slope[open_channels]) & 0xFFFF_FFFF <= (high - low)[open_channels]
        starts[open_channels] = tried + fits.argmax(axis=0)
        open_channels, tried = open_channels[~fits.any(axis=0)], tried + len(trials)
    return starts
