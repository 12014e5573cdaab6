"""The files that are timed to fit a profile.

Chains of one kind of layer make each kind of work vary apart from the others. Random networks show what the same work
costs among neighbours, which share the caches with it. Over adb each file costs a second, so there are under 400.
"""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from random import Random

import numpy as np

from ...backend import LoadedBackend
from ...base.compute_unit import Unit
from ...cost.blank_builder import BlankBuilder, same_window
from ...graph.layers import LayerShape, Pair, Window
from ...kernels.blank import blank_conversion, blank_layer
from ...kernels.compose import Shape, constant
from ...kernels.graph import INT32, Kernel, KernelGraph
from ...kernels.ops import Op
from ...precision import Precision
from .probe_networks import random_network
from .probe_sequences import random_hybrid, random_recurrent, random_transformer
from .thinning import thinned

# On and off every vector step.
_WIDTHS = (8, 12, 16, 24, 32, 40, 48, 64, 72, 80, 96, 112, 128, 144, 160, 192, 256, 320, 384, 512, 672, 960)
_SIDES = (4, 7, 10, 14, 20, 28, 40, 56, 80, 112)
_IMAGES = ((1, 14, 14, 96), (1, 56, 56, 40), (1, 96, 96, 3))
_WINDOWS = ((3, 3), (1, 1), (1, 1), (3, 3), (1, 1), (1, 3), (1, 1), (5, 5))
_DEPTHWISE_WINDOWS = ((3, 3), (5, 5), (3, 3), (3, 1), (3, 3), (7, 7))
_MOST_MACS = 30e6
_MOST_ELEMENTS = 500_000
_CHAIN_LENGTH = 4
NETWORKS = 30
# In the order that they are drawn, so that a few networks hold every kind.
_KINDS = (
    *3 * [random_network],
    random_transformer,
    *3 * [random_network],
    random_recurrent,
    random_hybrid,
    random_network,
)
_FEWEST_NETWORK_KERNELS = 10
_COMMON = (Precision.FP32, Precision.INT8, Precision.INT8_DYNAMIC)
_RARE = (Precision.FP16, Precision.INT4, Precision.INT16X8)


def design(backend: LoadedBackend, unit: Unit = "cpu", networks: int = NETWORKS) -> list[KernelGraph]:
    """Blank graphs, the same on every call. `networks` is for each common precision."""
    if backend.runs is None:
        return _every_probe(backend, networks, floats_only=unit == "gpu", with_rows=unit == "cpu")
    slow = backend.emit_all is not None
    drawn = [*_every_probe(backend, 0 if slow else networks, floats_only=False, with_rows=False), *_awkward()]
    probes = [probe for probe in drawn if all(map(backend.runs, probe.kernels))]
    return thinned(probes, backend) if slow else probes


def _every_probe(backend: LoadedBackend, networks: int, *, floats_only: bool, with_rows: bool) -> list[KernelGraph]:
    """`with_rows` adds the kernels of transformers and recurrent cells, which not every back end can write blank."""
    probes = [*_algorithms(backend), *_traffic()]
    for precision in _COMMON[:1] if floats_only else _COMMON:
        draw = Random(precision)
        probes += [*_chains(draw, precision), *_ends(precision)]
        kinds = islice(cycle(_KINDS if with_rows else [random_network]), networks)
        probes += [kind(Random(f"{precision}{index}"), precision) for index, kind in enumerate(kinds)]
        if precision is not Precision.INT8_DYNAMIC:
            probes += _depthwise_chains(draw, precision)
            probes += [_lone(kernel) for image in _IMAGES for kernel in _others(image, precision)]
            probes += map(_lone, [*_shrinking(precision), *(_on_rows(precision) if with_rows else ())])
    probes += [probe for precision in (_RARE[:1] if floats_only else _RARE) for probe in _few(precision)]
    if not floats_only:
        probes += [*_conversions(), *map(_lone, _others((1, 14, 14, 32), Precision.INT16X8)[::2])]
    return probes


def precision_of_probe(probe: KernelGraph) -> Precision:
    """The one that it was drawn up to try."""
    return next((each.precision for each in probe.kernels if each.precision is not Precision.FP32), Precision.FP32)


def is_network(probe: KernelGraph) -> bool:
    return len(probe.kernels) >= _FEWEST_NETWORK_KERNELS


def _lone(kernel: Kernel) -> KernelGraph:
    return BlankBuilder.of([kernel]).graph()


def _layers(precision: Precision, shapes: Sequence[LayerShape], algorithm: str | None = None) -> KernelGraph:
    """Layers side by side, each on an input of its own."""
    builder = BlankBuilder(precision)
    for shape in shapes:
        builder.layer(builder.input(*blank_layer(shape).inputs[0].shape), shape, algorithm=algorithm)
    return builder.graph()


def _shape(side: int, inputs: int, outputs: int, size: Pair = (1, 1), stride: int = 1, groups: int = 1) -> LayerShape:
    return LayerShape(inputs, outputs, (side, side), same_window(size, stride), groups)


def _dense(rows: int, inputs: int, outputs: int) -> LayerShape:
    return LayerShape(inputs, outputs, batch=rows, dense=True)


def _chains(draw: Random, precision: Precision) -> Iterator[KernelGraph]:
    """Convolutions that go to and fro between two widths."""
    for size in 3 * _WINDOWS:
        sizes = ((draw.choice(_SIDES), draw.choice(_WIDTHS), draw.choice(_WIDTHS)) for _ in range(1000))
        side, *widths = next(each for each in sizes if _is_small(_shape(*each, size)))
        builder = BlankBuilder(precision)
        image = builder.input(1, side, side, widths[1])
        for index in range(_CHAIN_LENGTH):
            image = builder.conv(image, widths[index % 2], size)
        yield builder.graph()


def _depthwise_chains(draw: Random, precision: Precision) -> Iterator[KernelGraph]:
    for size in 2 * _DEPTHWISE_WINDOWS:
        most = _MOST_ELEMENTS if size != (7, 7) else _MOST_ELEMENTS // 50
        sizes = ((draw.choice(_SIDES[1:]), draw.choice(_WIDTHS)) for _ in range(1000))
        side, channels = next(each for each in sizes if each[0] ** 2 * each[1] < most)
        builder = BlankBuilder(precision)
        image = builder.input(1, side, side, channels)
        for _ in range(_CHAIN_LENGTH):
            image = builder.depthwise(image, size)
        yield builder.graph()
    yield _layers(precision, [_shape(7, 960, 960, (3, 3), groups=960), _shape(14, 480, 480, (3, 3), groups=480)])
    yield _layers(precision, [_shape(7, 1152, 1152, (5, 5), groups=1152), _shape(14, 672, 672, (5, 5), groups=672)])
    yield _layers(precision, [_shape(28, 24, 72, (3, 3), groups=24), _shape(14, 32, 64, (3, 3), 2, groups=32)])


def _is_small(shape: LayerShape) -> bool:
    widest = max(shape.in_channels, shape.out_channels)
    return shape.macs < _MOST_MACS and shape.positions * widest < _MOST_ELEMENTS


def _ends(precision: Precision) -> Iterator[KernelGraph]:
    """The first layers of networks, which are thin, and the last, whose weights outgrow one cache after another."""
    depth = 256 if precision is Precision.FP32 else 1024
    for shapes in (
        [_shape(224, 3, 32, (3, 3), 2)],
        [_shape(160, 3, 64, (7, 7), 2)],
        [_shape(256, 3, 64, (7, 7), 2)],
        [_shape(384, 3, 16, (6, 6), 2)],
        [_shape(128, 3, 12, (7, 1)), _shape(64, 12, 48, (1, 7))],
        [_shape(96, 1, 16, (3, 3)), _shape(28, 64, 64, (3, 3), groups=4)],
        [_dense(1, 16, 8)],
        [_dense(1, 128, 64)] * 8,
        [_dense(1, 256, 160)] * 4,
        [_dense(50, 256, 256), _dense(197, 96, 384)],
        [_dense(1, 2 * depth, 1000)] * 2,
        [_shape(56, 64, 64, (3, 3)), _shape(28, 128, 128, (3, 3))],
        [_shape(14, 256, depth // 4, (3, 3))] * 3,
        [_shape(7, 512, depth // 2, (3, 3))] * 5,
        [_shape(14, depth, 256), _shape(14, 256, depth)] * 8,
    ):
        yield _layers(precision, shapes)
    if precision is not Precision.INT8_DYNAMIC:
        yield _layers(precision, [_dense(1, 4 * depth, 2048)] * 5)
        yield _layers(precision, [_shape(5, 2 * depth, 1024)] * 20)


def _few(precision: Precision) -> Iterator[KernelGraph]:
    """Enough to compare a precision with its neighbour, and small where the kernels may be very slow."""
    side = 6 if precision is Precision.INT16X8 else 28
    yield _layers(precision, [_shape(side, 64, 64), _shape(side // 2, 192, 128)])
    yield _layers(precision, [_shape(side, 32, 32, (3, 3)), _shape(side // 2, 64, 64, (3, 3))])
    yield _layers(precision, [_shape(2 * side, 64, 64, (3, 3), groups=64)])
    yield _layers(precision, [_dense(1, 512, 256), _dense(side, 256, 256)])
    yield _layers(precision, [_dense(side, 255, 64)])


def _awkward() -> Iterator[KernelGraph]:
    """Channels off every vector step, for which some runtimes have other kernels, and kernels of rare networks."""
    for precision in _COMMON[:2]:
        for side, channels in (14, 150), (40, 42):
            for size, groups in ((1, 1), 1), ((3, 3), 1), ((3, 3), channels), ((5, 5), channels):
                yield _layers(precision, [_shape(side, channels, channels, size, groups=groups)])
            builder = BlankBuilder(precision)
            builder.add(Op.RESIZE_NEAREST, (builder.input(1, side, side, 64),), (1, 2 * side, 2 * side, 64))
            builder.slice(builder.input(1, side, side, 64), {3: range(0, 64, 2)})
            queries, keys = (builder.input(1, 4, 3 * side, 32) for _ in range(2))
            builder.add(Op.MATMUL, (queries, keys), (1, 4, 3 * side, 3 * side), transposed=True)
            yield from map(_lone, builder.kernels)


def _algorithms(backend: LoadedBackend) -> Iterator[KernelGraph]:
    """Every other algorithm in turn, on images from wide to deep."""
    for index, (side, inputs, outputs) in enumerate(((56, 64, 64), (28, 48, 96), (14, 256, 256), (7, 256, 384))):
        shape = _shape(side, inputs, outputs, (3, 3))
        for precision in _COMMON[:2]:
            for name in backend.algorithms(blank_layer(shape, precision))[index % 2 :: 2]:
                yield _layers(precision, [shape], name)


def _conversions() -> Iterator[KernelGraph]:
    for shape, precision in ((1, 56, 56, 64), Precision.INT8), ((1, 28, 28, 32), Precision.INT16X8):
        yield _lone(blank_conversion(shape, Precision.FP32, precision))
        yield _lone(blank_conversion(shape, precision, Precision.FP32))


def _others(shape: Shape, precision: Precision) -> list[Kernel]:
    """One kernel of each kind that is not a layer."""
    batch, height, width, channels = shape
    builder = BlankBuilder(precision)
    image, halved, pool = builder.input(*shape), (batch, height // 2, width // 2, channels), Window((2, 2), (2, 2))
    builder.binary(Op.ADD, image, builder.input(*shape))
    builder.binary(Op.MUL, image, builder.input(batch, 1, 1, channels))
    builder.add(Op.MAX_POOL, (image,), halved, window=pool)
    builder.add(Op.HARD_SWISH, (image,))
    builder.reduce(Op.MEAN, image, (1, 2))
    builder.concat((image, builder.input(*shape)), 3)
    builder.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
    builder.add(Op.AVERAGE_POOL, (image,), halved, window=pool)
    builder.resize(builder.input(*halved), (height, width))
    builder.add(Op.SIGMOID, (image,))
    builder.add(Op.SOFTMAX, (image,))
    builder.transpose(image, (0, 3, 1, 2))
    builder.transpose(builder.input(batch, channels, height, width), (0, 2, 3, 1))
    builder.add(
        Op.MATMUL, (builder.input(1, 4, height, channels), builder.input(1, 4, channels, 64)), (1, 4, height, 64)
    )
    return builder.kernels


def _shrinking(precision: Precision) -> list[Kernel]:
    """A photo and a feature map, by fractional ratios."""
    builder = BlankBuilder(precision)
    builder.resize(builder.input(1, 400, 400, 3), (320, 320))
    builder.resize(builder.input(1, 64, 64, 48), (50, 50))
    return builder.kernels


def _on_rows(precision: Precision) -> list[Kernel]:
    """Long rows, which tell the cost of a number from that of a row."""
    builder = BlankBuilder(precision)
    builder.add(Op.SOFTMAX, (builder.input(1, 160, 600),))
    builder.reduce(Op.MEAN, builder.input(1, 1600, 64), (2,))
    builder.add(
        Op.MATMUL, (builder.input(1, 4, 28, 64), builder.input(1, 4, 256, 64)), (1, 4, 28, 256), transposed=True
    )
    return builder.kernels


def _traffic() -> list[KernelGraph]:
    """Kernels that are bound by memory, from inside the first cache to outside the last, and some rare ones."""
    builder = BlankBuilder(Precision.FP32)
    for side in (2, 80, 160, 320):
        builder.binary(Op.ADD, builder.input(1, side, side, 32), builder.input(1, side, side, 32))
        builder.concat((builder.input(1, side, side, 16), builder.input(1, side, side, 16)), 1)
    for side in (2, 40):
        builder.add(Op.CUMULATIVE_SUM, (builder.input(1, side, side, 8),), axis=3)
        builder.add(Op.ARG_MAX, (builder.input(1, side, side, 24),), (1, side, side), INT32, axis=3)
        builder.pad(builder.input(1, side, side, 32), [(0, 0), (1, 1), (1, 1), (0, 0)], op=Op.REFLECT_PAD)
        builder.gather(builder.input(64, 16 * side), constant(np.arange(64), INT32))
        builder.add(Op.LOG_SOFTMAX, (builder.input(side, 100),))
    builder.slice(builder.input(1, 40, 40, 32), {3: range(0, 32, 2)})
    builder.reshape(builder.input(1, 40, 40, 32), (1, 1600, 8, 4))
    return list(map(_lone, builder.kernels))
