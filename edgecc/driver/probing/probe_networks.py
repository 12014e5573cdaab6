"""Random convolutional networks of the blocks that real ones are made of, as blank kernels."""

from collections.abc import Callable, Sequence
from random import Random

from ...cost.blank_builder import BlankBuilder, same_window
from ...kernels.graph import FLOAT, KernelGraph, Tensor
from ...kernels.ops import Op
from ...precision import Precision

_STAGES = 4
# Of the first stage.
_WIDTHS = (12, 16, 16, 20, 24, 24, 32, 40, 56)
_SIDES = (48, 96, 128, 160, 179, 224, 224, 224, 256, 320)
_SMALLEST_SIDE = 4
# The first layer's window and channels.
_STEMS = ((3, 8), (3, 16), (3, 16), (3, 24), (3, 32), (3, 32), (5, 24), (6, 16), (7, 48), (7, 64))


Block = Callable[[BlankBuilder, Random, Tensor], Tensor]


def random_network(draw: Random, precision: Precision, *own: Block) -> KernelGraph:
    """Stages of two kinds of block, `own` among them. Each is half the size of the last, and about twice as wide."""
    builder, blocks = BlankBuilder(precision), [*own, *draw.sample(_BLOCKS, 2 - len(own))]
    side, (size, channels) = draw.choice(_SIDES), draw.choice(_STEMS)
    image = builder.conv(photo(builder, side), channels, (size, size), 2)
    width, step = float(draw.choice(_WIDTHS)), draw.choice((4, 8, 8))
    for _ in range(_STAGES):
        if image.shape[1] < 2 * _SMALLEST_SIDE:
            break
        image = _halved(builder, draw, image, step * round(width / step))
        for _ in range(draw.randint(1, 3)):
            image = draw.choice(blocks)(builder, draw, image)
        width *= draw.uniform(1.6, 2.3)
    draw.choice((_classifier, _classifier, _decoder))(builder, draw, image)
    return builder.graph()


def photo(builder: BlankBuilder, side: int) -> Tensor:
    """As models take it: in floats, with its channels first."""
    return builder.transpose(builder.as_activations(Tensor("input", (1, 3, side, side), FLOAT.dtype)), (0, 2, 3, 1))


def _halved(builder: BlankBuilder, draw: Random, image: Tensor, channels: int) -> Tensor:
    match draw.randrange(4):
        case 0:
            return builder.conv(image, channels, (3, 3), 2)
        case 1:
            window, (batch, height, width, depth) = same_window((3, 3), 2), image.shape
            shape = (batch, *window.output_size((height, width)), depth)
            return builder.conv(builder.add(Op.MAX_POOL, (image,), shape, window=window, non_negative=True), channels)
    return builder.conv(
        builder.depthwise(builder.conv(image, image.shape[3] * draw.choice((2, 4, 6))), stride=2), channels
    )


def _swish(builder: BlankBuilder, image: Tensor) -> Tensor:
    return builder.add(Op.MUL, (image, builder.add(Op.SIGMOID, (image,))), gate=True)


def _inverted(builder: BlankBuilder, draw: Random, image: Tensor) -> Tensor:
    inner = builder.depthwise(
        builder.conv(image, image.shape[3] * draw.choice((2, 4, 6))), draw.choice(((3, 3), (5, 5)))
    )
    return builder.binary(Op.ADD, image, builder.conv(inner, image.shape[3]))


def _gated(builder: BlankBuilder, draw: Random, image: Tensor) -> Tensor:
    inner = builder.add(Op.HARD_SWISH, (builder.conv(image, image.shape[3] * draw.choice((3, 6))),))
    inner = builder.add(Op.HARD_SWISH, (builder.depthwise(inner, draw.choice(((3, 3), (5, 5)))),))
    squeezed = builder.conv(builder.reduce(Op.MEAN, inner, (1, 2)), max(inner.shape[3] // draw.choice((4, 24)), 4))
    inner = builder.binary(Op.MUL, inner, builder.add(Op.SIGMOID, (builder.conv(squeezed, inner.shape[3]),)))
    return builder.binary(Op.ADD, image, builder.conv(inner, image.shape[3]))


def _basic(builder: BlankBuilder, draw: Random, image: Tensor) -> Tensor:
    inner = builder.conv(image, round(image.shape[3] * draw.choice((0.5, 1, 1))), (3, 3))
    return builder.binary(Op.ADD, image, builder.conv(inner, image.shape[3], (3, 3)))


def _bottleneck(builder: BlankBuilder, draw: Random, image: Tensor) -> Tensor:
    inner = builder.conv(image, max(image.shape[3] // draw.choice((2, 4)), 4))
    return builder.binary(Op.ADD, image, builder.conv(builder.conv(inner, inner.shape[3], (3, 3)), image.shape[3]))


def _grouped(builder: BlankBuilder, draw: Random, image: Tensor) -> Tensor:
    each = draw.choice((4, 8, 16, 32))
    groups = max(image.shape[3] // each, 2)
    inner = builder.conv(builder.conv(image, groups * each), groups * each, (3, 3), groups=groups)
    return builder.binary(Op.ADD, image, builder.conv(inner, image.shape[3]))


def _factorised(builder: BlankBuilder, draw: Random, image: Tensor) -> Tensor:
    inner = builder.conv(image, round(image.shape[3] * draw.uniform(0.4, 1)), (3, 1))
    return builder.binary(Op.ADD, image, builder.conv(inner, image.shape[3], (1, 3)))


def _separable(builder: BlankBuilder, draw: Random, image: Tensor) -> Tensor:
    return builder.conv(builder.depthwise(image), image.shape[3])


def _joined(builder: BlankBuilder, draw: Random, image: Tensor) -> Tensor:
    left, right = (_swish(builder, builder.conv(image, image.shape[3] // 2)) for _ in range(2))
    left = _swish(builder, draw.choice((_separable, _bottleneck))(builder, draw, left))
    return _swish(builder, builder.conv(builder.concat((left, right), 3), image.shape[3]))


def _shuffled(builder: BlankBuilder, draw: Random, image: Tensor) -> Tensor:
    channels = image.shape[3]
    if draw.random() < 0.3:
        kept, changed = (builder.slice(image, {3: range(first, channels, 2)}) for first in (0, 1))
    else:
        mixed = builder.reshape(
            builder.transpose(builder.reshape(image, (1, -1, channels // 2, 2)), (0, 1, 3, 2)), image.shape
        )
        kept, changed = (builder.slice(mixed, {3: range(first, first + channels // 2)}) for first in (0, channels // 2))
    return builder.concat((kept, _separable(builder, draw, builder.conv(changed, changed.shape[3]))), 3)


def _classifier(builder: BlankBuilder, draw: Random, image: Tensor) -> Tensor:
    features = builder.reduce(Op.MEAN, builder.conv(image, 4 * image.shape[3]), (1, 2), keep=False)
    return builder.as_floats(builder.dense(features, draw.choice((10, 1000, 1000))))


def _decoder(builder: BlankBuilder, draw: Random, image: Tensor) -> Tensor:
    batch, height, width, channels = image.shape
    image = builder.conv(builder.add(Op.RESIZE_NEAREST, (image,), (batch, 2 * height, 2 * width, channels)), 21)
    # On x86, XNNPACK's dynamic GEMM leaves wide registers in use, which slows a resize after it fourfold. That must
    # not become the price of every float resize.
    if builder.precision is not Precision.INT8_DYNAMIC:
        image = builder.resize(image, (4 * height, 4 * width))
    return builder.as_floats(builder.transpose(image, (0, 3, 1, 2)))


_BLOCKS: Sequence[Block] = (
    *(_inverted, _inverted, _gated, _gated, _basic, _basic, _bottleneck, _separable, _joined, _joined, _shuffled),
    *(_grouped, _factorised),
)
