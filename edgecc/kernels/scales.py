"""Arithmetic on quantization parameters and on the constants that carry them."""

import numpy as np
import numpy.typing as npt

from ..arrays import Array
from .graph import Encoding, Quantization, Tensor


def per_tensor(scale: float, zero_point: int = 0) -> Quantization:
    return Quantization(np.array([scale], np.float32), np.array([zero_point], np.int64))


def per_channel(scale: Array, axis: int = 0) -> Quantization:
    """Symmetric, with one scale for each index of `axis`."""
    return Quantization(scale.astype(np.float32), np.zeros(scale.shape, np.int64), axis)


def scale_and_zero(quantization: Quantization) -> tuple[float, int]:
    return quantization.scale.item(), quantization.zero_point.item()


def same_encoding(first: Encoding, second: Encoding) -> bool:
    """Whether two per-tensor encodings give stored numbers the same meaning."""
    if first.dtype != second.dtype:
        return False
    if first.quantization is None or second.quantization is None:
        return first.quantization is second.quantization
    return scale_and_zero(first.quantization) == scale_and_zero(second.quantization)


def signed(encoding: Encoding) -> Encoding:
    """The int8 encoding of the same real numbers as a uint8 one. Others are unchanged."""
    if encoding.dtype != np.uint8 or encoding.quantization is None:
        return encoding
    scale, zero_point = scale_and_zero(encoding.quantization)
    return Encoding(np.dtype(np.int8), per_tensor(scale, zero_point - 128))


def real_values(constant: Tensor) -> Array:
    """A constant's contents as float32."""
    assert constant.data is not None
    quantization = constant.quantization
    if quantization is None:
        return constant.data.astype(np.float32, copy=False)
    along_axis = [-1 if axis == quantization.axis else 1 for axis in range(constant.rank)]
    values = constant.data.astype(np.float32)
    values -= quantization.zero_point.reshape(along_axis)
    values *= quantization.scale.reshape(along_axis)
    return values


def stored_values(values: npt.ArrayLike, encoding: Encoding) -> Array:
    """Real numbers in a per-tensor encoding."""
    if encoding.quantization is None:
        return np.asarray(values).astype(encoding.dtype, copy=False)
    scale, zero_point = scale_and_zero(encoding.quantization)
    limits = np.iinfo(encoding.dtype)
    steps = np.rint(np.asarray(values, np.float64) / scale) + zero_point
    return np.asarray(np.clip(steps, limits.min, limits.max), encoding.dtype)


def saturates_within(encoding: Encoding, low: float, high: float) -> bool:
    """Whether storing a number already clips it to these bounds."""
    if encoding.quantization is None:
        return False
    limits = np.iinfo(encoding.dtype)
    return bool((stored_values([low, high], encoding) == [limits.min, limits.max]).all())
