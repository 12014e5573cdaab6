"""The kernels that are timed to fit a profile, designed so that each kind of work varies apart from the others."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice, pairwise

import numpy as np

from ..backend import Backend
from ..graph.layers import LayerShape, Pair, Window
from ..kernels.blank import blank_at, blank_conversion, blank_layer, with_scales
from ..kernels.compose import Composer, Shape, constant
from ..kernels.graph import FLOAT, INT32, Activation, Kernel, KernelGraph, Tensor
from ..kernels.ops import Op
from ..precision import Precision

# On and off every vector step.
_WIDTHS = (8, 12, 16, 24, 32, 40, 48, 64, 72, 80, 96, 112, 128, 144, 160, 192, 256, 320, 384, 512)
_SIDES = (4, 7, 10, 14, 20, 28, 56)
_IMAGES = ((1, 14, 14, 96), (1, 56, 56, 40), (1, 48, 48, 21), (1, 96, 96, 3))
_MOST_MACS = 40e6
# The first stage's side and channels, how far each block widens them, and the number of stages.
_NETWORKS = ((16, 16, 2, 3), (32, 24, 3, 4), (64, 16, 1, 5), (96, 16, 4, 3), (128, 16, 2, 2))
_RARE = (Precision.FP16, Precision.INT4, Precision.INT16X8)


@dataclass(frozen=True)
class Probe:
    kernels: tuple[Kernel, ...]
    """One kernel, or a small network in which each reads the one before."""
    cold: bool = False
    """Whether it is timed with its weights out of the cache, as they are when a large model runs."""

    @property
    def precision(self) -> Precision:
        return self.kernels[0].precision

    @property
    def hot(self) -> bool:
        """Whether it finds everything in the cache, as only a lone kernel that has just run does."""
        return len(self.kernels) == 1 and not self.cold

    def graph(self) -> KernelGraph:
        """Its weights differ from each other, so that a runtime cannot share their memory."""
        random = np.random.default_rng(0)

        def filled(tensor: Tensor) -> Tensor:
            if tensor.data is None or any(tensor.data.strides):
                return replace(tensor)
            return replace(tensor, data=random.integers(-7, 8, tensor.shape, np.int8).astype(tensor.dtype))

        apart = [with_scales(replace(each, inputs=tuple(map(filled, each.inputs)))) for each in self.kernels]
        kernels = (*(replace(each, outputs=reader.inputs[:1]) for each, reader in pairwise(apart)), apart[-1])
        inputs = {f"x{index}": tensor for index, tensor in enumerate(kernels[0].inputs) if tensor.data is None}
        return KernelGraph(inputs, {"y": kernels[-1].outputs[0]}, kernels)


def design(backend: Backend) -> list[Probe]:
    """The same probes on every call."""
    lone = [*_conversions(), *_traffic()]
    lone += [blank_layer(shape, precision) for precision in _RARE for shape in _few(precision)]
    for precision in (Precision.FP32, Precision.INT8):
        lone += [blank_layer(shape, precision) for shape in _depthwise()]
        lone += [blank_at(each, precision) for image in _IMAGES for each in _others(image)]
    lone += [blank_at(each, Precision.INT16X8) for each in _others((1, 14, 14, 32))]
    probes = list(_algorithms(backend))
    for precision in (Precision.FP32, Precision.INT8, Precision.INT8_DYNAMIC):
        lone += [blank_layer(shape, precision) for shape in _products()]
        probes += [Probe((blank_layer(shape, precision),), cold=True) for shape in _heavy(precision)]
        probes += [Probe(tuple(_network(*size, precision))) for size in _NETWORKS]
    return [*probes, *(Probe((kernel,)) for kernel in lone)]


def _network(side: int, channels: int, growth: int, stages: int, precision: Precision) -> Iterator[Kernel]:
    """Stages of 1x1, depthwise, 1x1 blocks, each stage half the size of the last and twice as wide."""
    depthwise = Precision.FP32 if precision is Precision.INT8_DYNAMIC else precision
    for _ in range(stages):
        for stride in (1, 1, 2):
            inner = growth * channels
            layers = (
                blank_layer(_layer(side, channels, inner), precision),
                blank_layer(_layer(side, inner, inner, (3, 3), (stride, stride), groups=inner), depthwise),
                blank_layer(_layer(side // stride, inner, channels * stride), precision),
            )
            yield from (replace(layer, activation=Activation.RELU6) for layer in layers)
        side, channels = side // 2, channels * 2


def _layer(
    side: int, inputs: int, outputs: int, size: Pair = (1, 1), strides: Pair = (1, 1), groups: int = 1
) -> LayerShape:
    pads = (size[0] // 2, size[1] // 2) * 2
    return LayerShape(inputs, outputs, (side, side), Window(size, strides, pads=pads), groups)


def _dense(rows: int, inputs: int, outputs: int) -> LayerShape:
    return LayerShape(inputs, outputs, batch=rows, dense=True)


def _products() -> Iterator[LayerShape]:
    draw = random.Random(0).choice
    windows = [((1, 1), (1, 1)), ((3, 3), (1, 1)), ((1, 1), (1, 1)), ((3, 3), (2, 2)), ((1, 3), (1, 1))]
    for window in islice(cycle(windows), 50):
        shapes = (_layer(draw(_SIDES), draw(_WIDTHS), draw(_WIDTHS), *window) for _ in range(1000))
        yield next(shape for shape in shapes if shape.macs < _MOST_MACS)
    yield from (_layer(28, 1, 16, (3, 3)), _layer(112, 3, 32, (3, 3), (2, 2)), _layer(112, 3, 64, (7, 7), (2, 2)))
    yield from (_layer(112, 16, 16), _layer(112, 16, 96), _layer(28, 64, 64, (3, 3), groups=4))
    yield from (_dense(1, 16, 8), _dense(1, 128, 64), _dense(1, 512, 240), _dense(50, 256, 256), _dense(197, 96, 384))


def _depthwise() -> Iterator[LayerShape]:
    draw = random.Random(1).choice
    windows = [((3, 3), (1, 1)), ((3, 3), (2, 2)), ((5, 5), (1, 1)), ((3, 3), (1, 1)), ((3, 1), (1, 1))]
    for window in islice(cycle(windows), 25):
        channels = draw(_WIDTHS[:-3])
        yield _layer(draw(_SIDES[1:]), channels, channels, *window, groups=channels)
    yield from (_layer(112, 32, 32, (3, 3), groups=32), _layer(7, 960, 960, (3, 3), groups=960))
    yield from (_layer(14, 480, 480, (3, 3), groups=480), _layer(7, 672, 672, (5, 5), groups=672))
    yield from (_layer(7, 192, 192, (7, 7), groups=192), _layer(28, 24, 72, (3, 3), groups=24))
    yield from (_layer(14, 32, 64, (3, 3), (2, 2), groups=32), _layer(14, 32, 32, (7, 7), groups=32))


def _heavy(precision: Precision) -> Iterator[LayerShape]:
    """Layers of a few megabytes, whose activations are small."""
    depth = 256 if precision is Precision.FP32 else 512
    yield from (_dense(1, 4 * depth, 1000), _layer(7, depth, 256, (3, 3)), _layer(7, 2 * depth, 1024))
    yield from (_dense(1, 2 * depth, 4096), _layer(4, 2 * depth, 1024), _layer(14, 2 * depth, 512))


def _few(precision: Precision) -> Iterator[LayerShape]:
    """Enough to compare a precision with its neighbour, and small where the kernels may be very slow."""
    side = 6 if precision is Precision.INT16X8 else 28
    yield from (_layer(side, 64, 64), _layer(side // 2, 192, 128), _layer(side, 32, 32, (3, 3)))
    yield from (_layer(side // 2, 64, 64, (3, 3)), _layer(2 * side, 64, 64, (3, 3), groups=64))
    yield from (_dense(1, 512, 256), _dense(side, 256, 256), _dense(side, 255, 64))


def _algorithms(backend: Backend) -> Iterator[Probe]:
    """Each algorithm on images from wide to deep."""
    for side, inputs, outputs in ((56, 64, 64), (28, 48, 96), (14, 256, 256), (7, 256, 384)):
        shape = _layer(side, inputs, outputs, (3, 3))
        for name in backend.algorithms(blank_layer(shape)):
            yield Probe((blank_layer(shape, Precision.FP32, name),), cold=inputs >= 256)


def _conversions() -> Iterator[Kernel]:
    for shape in ((1, 64), (1, 28, 28, 32), (1, 56, 56, 64)):
        for precision in (Precision.INT8, Precision.INT16X8):
            yield blank_conversion(shape, Precision.FP32, precision)
            yield blank_conversion(shape, precision, Precision.FP32)


def _input(*shape: int) -> Tensor:
    return Tensor("input", shape, FLOAT.dtype)


def _others(shape: Shape) -> list[Kernel]:
    """One kernel of each kind that is not a layer."""
    batch, height, width, channels = shape
    image, composer = _input(*shape), Composer("probe", Precision.FP32)
    halved, pool = (batch, height // 2, width // 2, channels), Window((2, 2), (2, 2))
    composer.binary(Op.ADD, image, _input(*shape))
    composer.binary(Op.MUL, image, _input(batch, 1, 1, channels))
    composer.add(Op.MAX_POOL, (image,), halved, window=pool)
    composer.add(Op.HARD_SWISH, (image,))
    composer.reduce(Op.MEAN, image, (1, 2))
    composer.concat((image, _input(*shape)), 3)
    composer.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
    composer.add(Op.AVERAGE_POOL, (image,), halved, window=pool)
    composer.add(Op.RESIZE_LINEAR, (_input(*halved),), shape, coordinates="half_pixel")
    composer.add(Op.SIGMOID, (image,))
    composer.add(Op.SOFTMAX, (image,))
    composer.transpose(image, (0, 3, 1, 2))
    composer.add(Op.MATMUL, (_input(4, height, channels), _input(4, channels, 64)), (4, height, 64))
    return composer.kernels


def _traffic() -> list[Kernel]:
    """Kernels that are bound by memory, from inside the first cache to outside the last, and some rare ones."""
    composer = Composer("probe", Precision.FP32)
    for side in (2, 28, 80, 160, 320):
        composer.binary(Op.ADD, _input(1, side, side, 32), _input(1, side, side, 32))
        composer.concat((_input(1, side, side, 16), _input(1, side, side, 16)), 1)
    for side in (2, 40):
        composer.add(Op.CUMULATIVE_SUM, (_input(1, side, side, 8),), axis=3)
        composer.add(Op.ARG_MAX, (_input(1, side, side, 24),), (1, side, side), INT32, axis=3)
        composer.pad(_input(1, side, side, 32), [(0, 0), (1, 1), (1, 1), (0, 0)], op=Op.REFLECT_PAD)
        composer.gather(_input(64, 16 * side), constant(np.arange(64), INT32))
        composer.add(Op.LOG_SOFTMAX, (_input(side, 100),))
    return composer.kernels
