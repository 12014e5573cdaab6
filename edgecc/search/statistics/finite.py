"""Keeping infinities out of statistics. Masks hold them on purpose, and the logarithm of silence by accident."""

from torch import Tensor

from ...arrays import Array

# Squares of this, summed over any number of samples, still fit in float32.
_LARGEST = 1e12
LEAST_SQUARE = _LARGEST**-2
"""A mean square below this counts as zero, since its reciprocal would overflow in the same way."""


def is_moderate(values: Tensor | Array) -> bool:
    if 0 in values.shape:
        return True
    # Unlike `amin`, torch's `min` first copies a tensor that is channels-last.
    least, most = (values.amin(), values.amax()) if isinstance(values, Tensor) else (values.min(), values.max())
    return bool(least >= -_LARGEST and most <= _LARGEST)


def finite(values: Tensor) -> Tensor:
    """With zero for whatever is not a number or is huge. The tensor itself, if nothing is."""
    return values if is_moderate(values) else values.where(values.abs() <= _LARGEST, 0)
