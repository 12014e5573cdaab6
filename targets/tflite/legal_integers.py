"""Choosing how an integer kernel runs.

XNNPACK has few integer kernels, and each operator that it leaves splits the model. So what it lacks is computed in
float between a DEQUANTIZE and a QUANTIZE, which it has. A kernel that is `integer_only` uses LiteRT's own instead.

XNNPACK turns any run of elementwise kernels from one int8 tensor to another into a single table look-up. The kernels
of such a run have the attribute `table`, so that they are priced as one.
"""

from dataclasses import replace

import numpy as np

from edgecc.kernels.blank import blank_constant
from edgecc.kernels.compose import Composer, constant
from edgecc.kernels.graph import FLOAT, Encoding, Kernel, Tensor
from edgecc.kernels.ops import LAYERS, SCALE_KEEPING, UNARY, Op
from edgecc.kernels.scales import per_channel, per_tensor, same_encoding, scale_and_zero
from edgecc.precision import Precision

from .delegation import LEAST_LAYER_FACTOR, scales_suit_xnnpack
from .padding import needed_pads, padding_of

_AS_THEY_ARE = SCALE_KEEPING | {Op.QUANTIZE, Op.DEQUANTIZE, Op.CAST, Op.ARG_MAX, Op.ARG_MIN}
_ARITHMETIC = LAYERS | {Op.ADD, Op.SUB, Op.MUL, Op.MEAN}
_BUILT_IN = {Op.MATMUL, Op.RELU, Op.CLIP, Op.LEAKY_RELU, Op.HARD_SWISH, Op.PRELU, Op.SUM, Op.ABS, Op.EXP}
_FIXED_SCALES = {
    Op.SIGMOID: (2**-8, -128),
    Op.SOFTMAX: (2**-8, -128),
    Op.TANH: (2**-7, 0),
    Op.LOG_SOFTMAX: (2**-4, 127),
}
_FINE_SCALES = {Op.SIGMOID: (2**-15, 0), Op.SOFTMAX: (2**-16, -(2**15)), Op.TANH: (2**-15, 0)}


def legalise_integers(composer: Composer, kernel: Kernel) -> Tensor | None:
    if kernel.precision is Precision.INT8_DYNAMIC and kernel.op in (Op.DEPTHWISE_CONV, Op.TRANSPOSE_CONV):
        return _in_float(composer, kernel) if kernel.inputs[1].dtype == np.int8 else None
    output = kernel.outputs[0]
    if kernel.op is Op.RESIZE_LINEAR and output.dtype == np.int16:
        return _in_float(composer, kernel)  # LiteRT's own kernel places its samples with only 10 bits.
    if not kernel.precision.is_static or kernel.op in _AS_THEY_ARE or output.dtype not in (np.int8, np.int16):
        return None
    if kernel.op in LAYERS and (inputs := _without_dead_channels(kernel)) is not None:
        return composer.vary(kernel, inputs)
    if kernel.attributes.get("gate") and output.dtype == np.int8:
        return composer.vary(kernel, kernel.inputs, attributes={"table": True})
    if kernel.op in _ARITHMETIC and (scales_suit_xnnpack(kernel) or (kernel.integer_only and kernel.op not in LAYERS)):
        return None
    if kernel.op is Op.AVERAGE_POOL and not any(map(any, needed_pads(kernel))):
        return _pool_as_convolution(composer, kernel)
    if kernel.integer_only and kernel.op in _FINE_SCALES and output.quantization is not None:
        required = Encoding(np.dtype(np.int16), per_tensor(*_FINE_SCALES[kernel.op]))
        if same_encoding(output.encoding, required):
            return None
    if output.dtype == np.int8 and kernel.integer_only:
        return _without_floats(composer, kernel)
    if output.dtype == np.int8 and kernel.op is Op.MATMUL and scales_suit_xnnpack(kernel):
        return None
    result = _in_float(composer, kernel)
    if kernel.op in UNARY and output.dtype == np.int8:
        composer.kernels = [replace(each, attributes={**each.attributes, "table": True}) for each in composer.kernels]
    return result


def _without_dead_channels(kernel: Kernel) -> tuple[Tensor, Tensor, Tensor] | None:
    """A channel whose scale is too small for XNNPACK rounds any 32-bit sum to zero, so zeros say the same."""
    (image, weight, bias), output = kernel.inputs, kernel.outputs[0]
    if not (image.quantization and weight.quantization and output.quantization) or image.dtype != np.int8:
        return None
    scale, axis = weight.quantization.scale, weight.quantization.axis
    alive = image.quantization.scale * scale / output.quantization.scale >= LEAST_LAYER_FACTOR
    if alive.all():
        return None
    assert weight.data is not None and bias.data is not None
    scale = np.where(alive, scale, output.quantization.scale / image.quantization.scale / 256)
    mask = alive.reshape([-1 if each == axis else 1 for each in range(weight.rank)])
    weight = replace(weight, data=weight.data * mask, quantization=per_channel(scale, axis))
    bias = replace(bias, data=bias.data * alive, quantization=per_channel(scale * image.quantization.scale))
    return image, weight, bias


def _in_float(composer: Composer, kernel: Kernel) -> Tensor:
    def real(tensor: Tensor) -> Tensor:
        if tensor.data is not None and tensor.quantization is None and tensor.dtype.kind != "f":
            return blank_constant(tensor.name, tensor.shape, FLOAT.dtype)
        return composer.convert(tensor, FLOAT)

    output = kernel.outputs[0]
    floats = {tensor: real(tensor) for tensor in dict.fromkeys(kernel.inputs)}
    like = Tensor("", output.shape, FLOAT.dtype)
    return composer.convert(composer.vary(kernel, [floats[each] for each in kernel.inputs], like), output.encoding)


def _pool_as_convolution(composer: Composer, kernel: Kernel) -> Tensor:
    (image,), window = kernel.inputs, kernel.window
    assert window is not None
    channels = image.shape[3]
    scale = np.full(channels, 1 / window.taps, np.float32)
    ones = np.ones((1, *window.size, channels), np.int8)
    zeros = np.zeros(channels, np.int64 if image.dtype == np.int16 else np.int32)
    weight = Tensor("", ones.shape, ones.dtype, ones, per_channel(scale, 3))
    bias = Tensor(
        "", zeros.shape, zeros.dtype, zeros, image.quantization and per_channel(scale * image.quantization.scale)
    )
    return composer.vary(kernel, (image, weight, bias), op=Op.DEPTHWISE_CONV)


def _without_floats(composer: Composer, kernel: Kernel) -> Tensor | None:
    source, output = kernel.inputs[0], kernel.outputs[0]
    if kernel.op is Op.HARD_SWISH and not scales_suit_xnnpack(replace(kernel, op=Op.QUANTIZE)):
        return _in_float(composer, kernel)  # LiteRT's kernel has the same bounds on its scales as a requantization.
    if kernel.op in _BUILT_IN or source.quantization is None:
        return None
    if kernel.op is Op.HARD_SIGMOID:
        return _hard_sigmoid(composer, kernel)
    if (
        kernel.op in _FINE_SCALES
        and output.quantization
        and output.quantization.scale < 0.8 * _FIXED_SCALES[kernel.op][0]
    ):
        return _through_16_bits(composer, kernel)
    if kernel.op in _FIXED_SCALES:
        required = Encoding(output.dtype, per_tensor(*_FIXED_SCALES[kernel.op]))
    elif kernel.op in (Op.MAXIMUM, Op.MINIMUM):
        if all(same_encoding(each.encoding, output.encoding) for each in kernel.inputs):
            return None
        return composer.vary(kernel, [composer.convert(each, output.encoding) for each in kernel.inputs])
    elif kernel.op is Op.AVERAGE_POOL and padding_of(kernel) is not None:
        required = source.encoding
    elif kernel.op is Op.GELU or (kernel.op is Op.ELU and kernel.attributes["alpha"] == 1):
        return None
    else:
        return _in_float(composer, kernel)
    if same_encoding(required, output.encoding):
        return None
    like = replace(output, quantization=required.quantization)
    return composer.convert(composer.vary(kernel, kernel.inputs, like), output.encoding)


def _through_16_bits(composer: Composer, kernel: Kernel) -> Tensor:
    """For a result that is wanted on a finer scale than LiteRT's 8-bit kernel gives."""
    (source,), output, int16 = kernel.inputs, kernel.outputs[0], np.dtype(np.int16)
    assert source.quantization is not None
    if kernel.op is not Op.SOFTMAX:
        source = composer.convert(source, Encoding(int16, per_tensor(source.quantization.scale.item() / 128)))
    fine = Tensor(output.name, output.shape, int16, None, per_tensor(*_FINE_SCALES[kernel.op]))
    return composer.convert(composer.vary(kernel, (source,), fine), output.encoding)


def _hard_sigmoid(composer: Composer, kernel: Kernel) -> Tensor:
    """The product keeps the input's integers and changes only their scale. The sum's scale does the clipping."""
    source, alpha, beta = kernel.inputs[0], kernel.attributes["alpha"], kernel.attributes["beta"]
    assert source.quantization is not None
    scale, zero_point = scale_and_zero(source.quantization)

    def exactly(value: float) -> Tensor:
        return constant(value, Encoding(source.dtype, per_tensor(abs(value) / 64 or 1)))

    sloped = Encoding(source.dtype, per_tensor(scale * abs(alpha) or 1, zero_point if alpha >= 0 else -1 - zero_point))
    unit = Encoding(source.dtype, per_tensor(1 / 255, -128))
    result = composer.binary(Op.ADD, composer.binary(Op.MUL, source, exactly(alpha), sloped), exactly(beta), unit)
    return composer.convert(result, kernel.outputs[0].encoding)
