"""Fourier transforms, as products with their basis."""

import numpy as np

from ....arrays import Array
from ..registry import require, rule
from ..tensor import Setting, Tensor, integer
from .convolution import conv
from .products import dense

LONGEST_TRANSFORM = 4096
_NOTE = f"constant length, up to {LONGEST_TRANSFORM}"


def _basis(length: int, parts: int, onesided: int, inverse: int = 0) -> Array:
    """Indexed by frequency, real or imaginary part of the result, sample, and part of the sample."""
    require(length <= LONGEST_TRANSFORM, f"its length is {length}, and the limit is {LONGEST_TRANSFORM}")
    waves = (np.fft.ifft if inverse else np.fft.fft)(np.eye(length), axis=0)[: length // 2 + 1 if onesided else None]
    by_part = np.stack([waves, waves * 1j][:parts], -1)
    return np.stack([by_part.real, by_part.imag], 1)


@rule("DFT", note=_NOTE)
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Setting | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Tensor:
    along = x.axis(integer((1 if opset < 20 else -2) if axis is None else axis, "axis"))
    size, to_real = x.shape[along], inverse and onesided
    length = integer(dft_length or (2 * (size - 1) if to_real else size), "length")
    basis = _basis(length, x.shape[-1], onesided and not inverse, inverse)
    if to_real:
        # Each frequency stands for its mirror image too, unless it is its own.
        frequencies = np.arange(length // 2 + 1)
        basis = basis[:, :1, frequencies] * np.where(2 * frequencies % length, 2, 1)[:, None]
    used = min(size, basis.shape[2])
    samples = x.slice(along, 0, used).move_axis(along, -2)
    weight = x.like(basis[:, :, :used].reshape(-1, used * x.shape[-1]))
    spectrum = dense(samples.reshape(*samples.shape[:-2], -1), weight)
    return spectrum.reshape(*samples.shape[:-2], *basis.shape[:2]).move_axis(-2, along)


@rule("STFT", note=_NOTE)
def stft(
    x: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    signal = x.reshape(*x.shape[:2], -1).move_axis(2, 1)
    length = window.size if window else integer(frame_length or x.shape[1], "frame length")
    weight = x.like(_basis(length, signal.shape[1], onesided).reshape(-1, length, signal.shape[1]).swapaxes(1, 2))
    frames = conv(signal, weight * window if window else weight, strides=[integer(frame_step, "step")])
    return frames.move_axis(1, 2).reshape(x.shape[0], frames.shape[2], -1, 2)
