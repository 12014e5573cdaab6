"""How a kernel's constants are kept in the file."""

import numpy as np

from edgecc.kernels.graph import Kernel, Tensor
from edgecc.kernels.ops import Op
from edgecc.precision import Precision

# Apart from names: an operator with its output tensor, and a constant's tensor and buffer.
_OPERATOR_BYTES = 160
_CONSTANT_BYTES = 70
_BYTES_A_SCALE = 12
_SMALLEST_HALVED = 256


def is_four_bit(kernel: Kernel, index: int) -> bool:
    return index == 1 and kernel.precision is Precision.INT4 and kernel.op in (Op.CONV, Op.DEPTHWISE_CONV, Op.DENSE)


def is_halved(kernel: Kernel, index: int) -> bool:
    """Whether an input is kept in half precision, behind a DEQUANTIZE that the runtime does once."""
    tensor = kernel.inputs[index]
    if tensor.data is None or tensor.dtype.kind != "f" or kernel.op in (Op.CAST, Op.RESHAPE):
        return False
    if tensor.dtype == np.float16 or (index == 2 and is_halved(kernel, 1)):  # XNNPACK wants a bias like its weight.
        return True
    is_table = kernel.op in (Op.GATHER, Op.MATMUL, Op.ADD, Op.MUL) and tensor.size >= _SMALLEST_HALVED
    return kernel.precision is Precision.FP16 and is_table and _fits_half(tensor)


def _fits_half(tensor: Tensor) -> bool:
    assert tensor.data is not None
    with np.errstate(over="ignore"):
        return bool(np.array_equal(tensor.data.astype(np.float16), tensor.data))


def stored_bytes(kernel: Kernel) -> int:
    total = _OPERATOR_BYTES + len(kernel.outputs[0].name)
    for index, tensor in enumerate(kernel.inputs):
        if tensor.data is None:
            continue
        total += _CONSTANT_BYTES + len(tensor.name)
        if is_halved(kernel, index):
            total += 2 * tensor.size + _OPERATOR_BYTES
        else:
            total += (tensor.size + 1) // 2 if is_four_bit(kernel, index) else tensor.size * tensor.dtype.itemsize
    if len(kernel.inputs) == 3 and kernel.inputs[1].dtype == np.int8:
        # Each channel has a scale and a zero point for its weights, and again for an integer bias.
        total += _BYTES_A_SCALE * kernel.inputs[2].size * (2 if kernel.precision.is_static else 1)
    return total
