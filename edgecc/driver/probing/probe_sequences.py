"""Random networks that work on rows of features, as blank kernels: transformers, their hybrids and recurrent cells."""

from random import Random

from ...cost.blank_builder import BlankBuilder
from ...graph.layers import LayerShape, Window
from ...kernels.blank import blank_constant
from ...kernels.graph import FLOAT, KernelGraph, Tensor
from ...kernels.ops import Op
from ...precision import Precision
from .probe_networks import photo, random_network

# Larger depthwise windows are so slow that they would be all that a network times.
_LARGEST_SIDE_FOR_7X7 = 32


def random_transformer(draw: Random, precision: Precision) -> KernelGraph:
    """Blocks of attention and a perceptron, on the patches of an image."""
    builder, patch, heads, depth = BlankBuilder(precision), *map(draw.choice, ((4, 8, 16), (2, 3, 4, 6), (32, 48, 64)))
    side, window = patch * draw.choice((7, 10, 14, 18)), Window((patch, patch), (patch, patch))
    patches = builder.layer(photo(builder, side), LayerShape(3, heads * depth, (side, side), window))
    tokens = builder.reshape(patches, (1, -1, heads * depth))
    for _ in range(draw.randint(2, 4)):
        tokens = builder.binary(Op.ADD, tokens, _attention(builder, _normalised(builder, tokens), heads))
        tokens = builder.binary(Op.ADD, tokens, _perceptron(builder, draw, tokens))
    return builder.graph()


def random_recurrent(draw: Random, precision: Precision) -> KernelGraph:
    """One step of some LSTM cells. With a single row, it is all calls and weights."""
    builder, width = BlankBuilder(precision), draw.choice((48, 64, 128, 192))
    row = builder.input(1, draw.choice((40, 128, 300)))
    for _ in range(draw.randint(1, 3)):
        sums = builder.binary(Op.ADD, builder.dense(row, 4 * width), builder.dense(builder.input(1, width), 4 * width))
        *gates, fresh = (builder.slice(sums, {1: range(at * width, (at + 1) * width)}) for at in range(4))
        keep, admit, emit = (builder.add(Op.SIGMOID, (gate,)) for gate in gates)
        admitted = builder.binary(Op.MUL, admit, builder.add(Op.TANH, (fresh,)))
        cell = builder.binary(Op.ADD, builder.binary(Op.MUL, keep, builder.input(1, width)), admitted)
        row = builder.binary(Op.MUL, emit, builder.add(Op.TANH, (cell,)))
    return builder.graph()


def random_hybrid(draw: Random, precision: Precision) -> KernelGraph:
    """A convolutional network with blocks like ConvNeXt's."""
    return random_network(draw, precision, _wide_window)


def _wide_window(builder: BlankBuilder, draw: Random, image: Tensor) -> Tensor:
    inner = builder.depthwise(image, (7, 7) if image.shape[1] <= _LARGEST_SIDE_FOR_7X7 else (3, 3))
    return builder.binary(Op.ADD, image, _perceptron(builder, draw, inner))


def _normalised(builder: BlankBuilder, rows: Tensor) -> Tensor:
    scale, bias = (blank_constant(name, rows.shape[-1:], FLOAT.dtype) for name in ("scale", "bias"))
    inputs = builder.as_floats(rows), scale, bias
    return builder.as_activations(builder.add(Op.LAYER_NORM, inputs, axes=(rows.rank - 1,), epsilon=1e-5))


def _attention(builder: BlankBuilder, tokens: Tensor, heads: int) -> Tensor:
    _, count, width = tokens.shape
    projected = (builder.reshape(builder.dense(tokens, width), (1, count, heads, -1)) for _ in range(3))
    queries, keys, values = (builder.transpose(each, (0, 2, 1, 3)) for each in projected)
    scores = builder.add(Op.MATMUL, (queries, keys), (1, heads, count, count), transposed=True)
    mixed = builder.add(Op.MATMUL, (builder.add(Op.SOFTMAX, (scores,)), values), values.shape)
    return builder.dense(builder.reshape(builder.transpose(mixed, (0, 2, 1, 3)), tokens.shape), width)


def _perceptron(builder: BlankBuilder, draw: Random, rows: Tensor) -> Tensor:
    inner = builder.dense(_normalised(builder, rows), rows.shape[-1] * draw.choice((2, 4)))
    return builder.dense(builder.add(Op.GELU, (inner,)), rows.shape[-1])
