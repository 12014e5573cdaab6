"""Kernels for the DSP instructions of the Cortex-M4, M7 and M33."""

from collections.abc import Callable

from edgecc.kernels.graph import Kernel
from edgecc.kernels.ops import Op

from ..cores import Core
from ..routine import Routine
from .convolution import convolution
from .depthwise import depthwise
from .elementwise import addition, product
from .pool import pool

_ROUTINES: dict[Op, Callable[[Kernel, Core], Routine | None]] = {
    Op.CONV: convolution,
    Op.DENSE: convolution,
    Op.DEPTHWISE_CONV: depthwise,
    Op.ADD: addition,
    Op.SUB: addition,
    Op.MUL: product,
    Op.MAX_POOL: pool,
    Op.AVERAGE_POOL: pool,
}


def routine(kernel: Kernel, core: Core) -> Routine | None:
    """None leaves the kernel to the portable path."""
    return _ROUTINES[kernel.op](kernel, core) if kernel.op in _ROUTINES else None
