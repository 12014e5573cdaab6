"""Routines for Helium, the vector extension of the Cortex-M55.

They are assembly, because compilers spill and shuffle round the intrinsics. The core overlaps a load with a multiply,
so the inner loops alternate the two.
"""

from collections.abc import Callable

from edgecc.kernels.graph import Kernel
from edgecc.kernels.ops import Op

from ..cores import Core
from ..routine import Routine
from .convolution import convolution
from .depthwise import depthwise
from .elementwise import binary
from .pools import pool

_ROUTINES: dict[Op, Callable[[Kernel], Routine | None]] = {
    Op.DEPTHWISE_CONV: lambda kernel: depthwise(kernel) or convolution(kernel),
    **dict.fromkeys((Op.CONV, Op.DENSE), convolution),
    **dict.fromkeys((Op.ADD, Op.SUB, Op.MUL), binary),
    **dict.fromkeys((Op.MAX_POOL, Op.AVERAGE_POOL), pool),
}


def routine(kernel: Kernel, core: Core) -> Routine | None:
    return _ROUTINES[kernel.op](kernel) if kernel.op in _ROUTINES else None
