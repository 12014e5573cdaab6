"""Sums, differences and products of two tensors, one of which may repeat along the leading axes."""

from dataclasses import dataclass

import numpy as np

from edgecc.arrays import Array
from edgecc.kernels.graph import Kernel, Tensor
from edgecc.kernels.ops import Op

from ..arithmetic import ADDITION_SHIFT, Scaling, addition_of, clamp_of, product_of, rescale, zero_of
from ..routine import Code, Routine
from .assembly import LANES, ceil_div, code_of
from .finish import Finish

_TABLE_BYTES = 1024
_HALF = 2**30, 0


@dataclass(frozen=True)
class Sum:
    """The term with the larger scale is its input times a power of two. Only the other needs rounding."""

    coarse: int
    """Which input that is."""
    fine: Scaling
    coarse_zero: int
    signs: tuple[int, int]
    """Of the coarse term, and of the fine one."""

    @staticmethod
    def of(kernel: Kernel) -> "Sum":
        scalings, signs = addition_of(kernel), (1, -1 if kernel.op is Op.SUB else 1)
        coarse = [(each.multiplier, each.shift) for each in scalings].index(_HALF)
        return Sum(coarse, scalings[1 - coarse], scalings[coarse].zero, (signs[coarse], signs[1 - coarse]))

    @property
    def gain(self) -> int:
        return self.signs[0] << (ADDITION_SHIFT - 1)

    @property
    def offset(self) -> int:
        return -self.coarse_zero * self.gain

    def table(self) -> Array:
        """All of the sum but gain * the coarse input, by the fine input's byte."""
        inputs = np.arange(256).astype(np.int8).astype(np.int64)
        terms = rescale((inputs - self.fine.zero) << ADDITION_SHIFT, self.fine.multiplier, self.fine.shift)
        return np.asarray(self.signs[1] * terms + self.offset, np.int32)


def binary(kernel: Kernel) -> Routine | None:
    output = kernel.outputs[0]
    length = min(each.size for each in kernel.inputs)
    if length < LANES or output.size != max(each.size for each in kernel.inputs):
        return None
    if not all(_is_trailing(each, output) for each in kernel.inputs):
        return None
    rows = output.size // length
    terms = None if kernel.op is Op.MUL else Sum.of(kernel)
    scaling = product_of(kernel) if terms is None else addition_of(kernel)[2]
    finish = Finish.of(scaling.shift, scaling.zero, clamp_of(kernel))
    tabled = terms is not None and output.size >= _TABLE_BYTES

    def code() -> Code:
        return code_of(
            "binary",
            {"table": terms.table()} if terms is not None and tabled else {},
            rows=rows,
            length=length,
            repeats=[each.size < output.size for each in kernel.inputs],
            zeros=[zero_of(each) for each in kernel.inputs],
            terms=terms,
            tabled=tabled,
            scaling=scaling,
            finish=finish,
            raised=ADDITION_SHIFT,
        )

    combining = 5 if terms is None else 4 if tabled else 7 + 3 * (terms.fine.shift < 0) + (terms.signs[1] < 0)
    work = {
        "helium_binary.inner": rows * ceil_div(length, LANES) * (combining + finish.instructions(1) + 2),
        "helium_binary.rows": 18 * rows,
    }
    constant_bytes = _TABLE_BYTES * tabled
    return Routine(work, code, code_bytes=280, stack_bytes=128, constant_bytes=constant_bytes, lead_bytes=0)


def _is_trailing(operand: Tensor, output: Tensor) -> bool:
    """Whether it is broadcast along leading axes alone."""
    shape = (1,) * (output.rank - operand.rank) + operand.shape
    first = next((axis for axis, size in enumerate(shape) if size > 1), output.rank)
    return shape[first:] == output.shape[first:]
