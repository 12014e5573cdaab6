"""Sums and products of two tensors, of which one may be repeated along the other's leading axes."""

from itertools import dropwhile

import numpy as np

from edgecc.arrays import Array
from edgecc.kernels.graph import Kernel
from edgecc.kernels.ops import Op

from ..arithmetic import ADDITION_SHIFT, Scaling, addition_of, clamp_of, product_of, rescale, zero_of
from ..cores import Core
from ..routine import Code, Routine, render
from .assembly import GUARD, INTRINSICS

_UNROLLED = 4
_TABLE_BYTES = 1024
_LONGEST_SHIFT = 23


def addition(kernel: Kernel, core: Core) -> Routine | None:
    """The input with the larger scale is only shifted. The other's terms are looked up."""
    *scalings, output = addition_of(kernel)
    shifted = 0 if (scalings[0].multiplier, scalings[0].shift) == (2**30, 0) else 1
    signs, other = (1, -1 if kernel.op is Op.SUB else 1), scalings[1 - shifted]
    inputs = np.arange(256).astype(np.int8).astype(np.int64)
    terms = signs[1 - shifted] * rescale((inputs - other.zero) << ADDITION_SHIFT, other.multiplier, other.shift)
    table = 2 * terms - (signs[shifted] * scalings[shifted].zero << ADDITION_SHIFT)
    values = {"shifted": shifted, "gain": signs[shifted] << ADDITION_SHIFT}
    return _routine(kernel, "add", output, values, table.astype(np.int32))


def product(kernel: Kernel, core: Core) -> Routine | None:
    return _routine(kernel, "multiply", product_of(kernel), {"zeros": list(map(zero_of, kernel.inputs))}, None)


def _routine(
    kernel: Kernel, family: str, scaling: Scaling, values: dict[str, object], table: Array | None
) -> Routine | None:
    output, clamp = kernel.outputs[0], clamp_of(kernel)
    length = min(each.size for each in kernel.inputs)
    tails = (tuple(dropwhile(lambda size: size == 1, each.shape)) for each in kernel.inputs)
    is_repeat = all(tail == output.shape[output.rank - len(tail) :] for tail in tails)
    if not is_repeat or length < _UNROLLED or not 1 <= -scaling.shift <= _LONGEST_SHIFT:
        return None
    is_rectified = clamp[0] >= scaling.zero

    def code() -> Code:
        repeated = [each.size < output.size for each in kernel.inputs]
        sizes = {"rows": output.size // length, "length": length, "unrolled": _UNROLLED, "repeated": repeated}
        rounding = {"scaling": scaling, "clamp": clamp, "is_rectified": is_rectified}
        body = render(__package__, "elementwise.c", family=family, **sizes, **rounding, **values)
        return Code(body, {} if table is None else {"terms": table}, INTRINSICS, GUARD)

    work = {
        f"dsp_{family}.elements": 9 * output.size,
        f"dsp_{family}.rows": 6 * output.size // length,
        f"dsp_{family}.signs": output.size * (not is_rectified),
        f"dsp_{family}.bounds": 3 * output.size * ((clamp[0] > -128) + (clamp[1] < 127)),
    }
    constant_bytes = 0 if table is None else _TABLE_BYTES
    return Routine(work, code, code_bytes=640, stack_bytes=96, constant_bytes=constant_bytes, lead_bytes=0)
