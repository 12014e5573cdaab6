"""Reading neighbouring pixels of an image with few channels as more channels.

    [H, W, 3] -> Conv 7x7, stride 2    =>    [H, W/2, 6] -> Conv 7x4, stride (2, 1)

XNNPACK's INT8 kernels take 4 or 8 channels of a tap at once, wanted or not. This fills them, with fewer taps.
"""

from dataclasses import replace

import numpy as np

from edgecc.base.integers import ceil_div
from edgecc.kernels.compose import Composer
from edgecc.kernels.graph import Kernel, Tensor
from edgecc.kernels.legal.windows import needed_pads
from edgecc.kernels.ops import Op
from edgecc.precision import Precision

FOLD = "fold"
_MOST_CHANNELS = 16


def algorithms(kernel: Kernel) -> list[str]:
    if kernel.op is not Op.CONV or (window := kernel.window) is None:
        return []
    (image, weight, _), stride = kernel.inputs, window.strides[1]
    _, _, width, channels = image.shape
    is_plain = weight.data is not None and weight.shape[3] == channels and window.dilations[1] == 1
    is_thin = 1 < stride <= window.size[1] and stride * channels <= _MOST_CHANNELS
    return [FOLD] if is_plain and is_thin and width % stride == 0 else []


def is_folded(kernel: Kernel) -> bool:
    """Float kernels waste no channels, and the sparse ones need the stem as it is."""
    return kernel.algorithm == FOLD and kernel.precision in (Precision.INT8, Precision.INT8_DYNAMIC)


def folded(composer: Composer, kernel: Kernel) -> Tensor:
    (image, weight, bias), window = kernel.inputs, kernel.window
    assert window is not None and weight.data is not None
    (batch, height, width, _), (filters, rows, taps, _), stride = image.shape, weight.shape, window.strides[1]
    _, (top, bottom), (left, _), _ = needed_pads(kernel)
    groups_left = ceil_div(left, stride)
    before = groups_left * stride - left
    groups = ceil_div(before + taps, stride)
    data = np.pad(weight.data, ((0, 0), (0, 0), (before, groups * stride - before - taps), (0, 0)))
    data = data.reshape(filters, rows, groups, -1)
    groups_right = kernel.outputs[0].shape[2] + groups - 1 - groups_left - width // stride
    pads = (top, groups_left, bottom, max(groups_right, 0))
    window = replace(window, size=(rows, groups), strides=(window.strides[0], 1), pads=pads)
    image = composer.reshape(image, (batch, height, width // stride, -1))
    inputs = image, replace(weight, shape=data.shape, data=data), bias
    return composer.vary(kernel, inputs, window=window, algorithm=None, attributes={"packed": True})
