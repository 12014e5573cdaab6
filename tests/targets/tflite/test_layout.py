"""Channels-last. Every axis has the same size where it can, so that only the numbers show a wrong permutation."""

import numpy as np
import pytest

from tests.support.graphs import seeded_weights
from tests.support.tflite import assert_matches_onnxruntime, compile_text

EDGE_TRANSPOSES = 2


def between_convolutions(body, channels=4, **initializers):
    """`body` makes `b` from `a`."""
    text = f"g (float[4,4,4,4] x) => (y) {{ a = Conv<pads=[1,1,1,1]>(x, first) {body} y = Conv(b, last) }}"
    return compile_text(text, first=seeded_weights(4, 4, 3, 3), last=seeded_weights(4, channels, 1, 1), **initializers)


@pytest.mark.parametrize("shape", [(), (4,), (4, 1), (4, 4), (4, 1, 1), (4, 4, 4), (4, 1, 1, 4)])
@pytest.mark.parametrize("operands", ["a, c", "c, a"])
def test_broadcasting_from_a_lower_rank_needs_no_transpose(shape, operands):
    artifact = between_convolutions(
        f"d = Max({operands}) b = Sub({operands.replace('a', 'd')})", c=seeded_weights(*shape)
    )
    assert artifact.count("TRANSPOSE") == EDGE_TRANSPOSES
    assert_matches_onnxruntime(artifact)


@pytest.mark.parametrize(
    ("body", "channels"),
    [
        ("r = Relu(a) b = Concat<axis=1>(a, r)", 8),
        ("r = Relu(a) b = Concat<axis=3>(r, a, r, a, r, a, r)", 4),
        ("p, q = Split<axis=1, num_outputs=2>(a) b = Mul(p, q)", 2),
        ("s = Constant<value_ints=[1,0]>() e = Constant<value_ints=[4,3]>() b = Slice(a, s, e)", 3),
        ('p = Constant<value_ints=[0,0,1,0,0,0,2,1]>() b = Pad<mode="reflect">(a, p)', 4),
        ("m = GlobalAveragePool(a) s = Sigmoid(m) b = Mul(s, a)", 4),
        ("k = Constant<value_ints=[1]>() m = ReduceMax(a, k) b = Div(a, m)", 4),
        ("b = Softmax<axis=1>(a)", 4),
        ("s = Constant<value_ints=[4,4,16]>() r = Reshape(a, s) t = Tanh(r) u = Shape(a) b = Reshape(t, u)", 4),
    ],
)
def test_nothing_is_transposed_between_convolutions(body, channels):
    artifact = between_convolutions(body, channels)
    assert artifact.count("TRANSPOSE") == EDGE_TRANSPOSES
    assert artifact.is_one_partition
    assert_matches_onnxruntime(artifact)


def test_a_channel_shuffle_through_rank_five_is_one_transpose():
    body = "r = Reshape(a, split) t = Transpose<perm=[0,2,1,3,4]>(r) b = Reshape(t, whole)"
    artifact = between_convolutions(body, split=np.array([4, 2, 2, 4, 4]), whole=np.array([4, 4, 4, 4]))
    assert artifact.count("TRANSPOSE") == EDGE_TRANSPOSES + 1
    assert_matches_onnxruntime(artifact)


def test_a_channels_last_mlp_between_convolutions_moves_nothing():
    body = """t = Transpose<perm=[0,2,3,1]>(a) n = LayerNormalization(t, s, s) m = MatMul(n, w) h = Gelu(m)
        b = Transpose<perm=[0,3,1,2]>(h)"""
    artifact = between_convolutions(body, s=seeded_weights(4), w=seeded_weights(4, 4))
    assert (artifact.count("TRANSPOSE"), artifact.count("RESHAPE")) == (EDGE_TRANSPOSES, 0)
    assert_matches_onnxruntime(artifact, 1e-4)


def test_flatten_into_a_dense_layer_permutes_the_weights_instead():
    text = "g (float[2,4,4,4] x) => (y) { a = Conv(x, w) f = Flatten(a) y = Gemm(f, m) }"
    artifact = compile_text(text, w=seeded_weights(4, 4, 1, 1), m=seeded_weights(64, 3))
    assert artifact.operators == ["TRANSPOSE", "CONV_2D", "RESHAPE", "FULLY_CONNECTED"]
    assert_matches_onnxruntime(artifact)


def test_a_model_that_is_already_channels_last_has_no_transpose():
    text = """g (float[1,4,4,4] x) => (y) {
        t = Transpose<perm=[0,3,1,2]>(x) c = Conv(t, w) r = Relu(c) y = Transpose<perm=[0,2,3,1]>(r) }"""
    artifact = compile_text(text, w=seeded_weights(4, 4, 1, 1))
    assert artifact.operators == ["CONV_2D"]
    assert_matches_onnxruntime(artifact)


def test_attention_multiplies_by_its_keys_as_they_lie():
    text = "g (float[1,4,4,4] q, float[1,4,4,4] k) => (y) { t = Transpose<perm=[0,1,3,2]>(k) y = MatMul(q, t) }"
    artifact = compile_text(text)
    assert artifact.operators == ["BATCH_MATMUL"]
    assert_matches_onnxruntime(artifact)


def test_taking_every_other_channel_shares_one_transpose():
    text = """g (float[1,600,2] x) => (y) {
        even = Gather<axis=2>(x, zero) odd = Gather<axis=2>(x, one) y = Sub(even, odd) }"""
    artifact = compile_text(text, zero=np.array(0), one=np.array(1))
    assert artifact.count("TRANSPOSE") == 1
    assert_matches_onnxruntime(artifact)


@pytest.mark.parametrize(
    "body",
    [
        "y = Transpose<perm=[7,5,3,1,6,4,2,0]>(x)",
        "y = Add(x, z)",
        "y = Less(z, x)",
        "y = Concat<axis=3>(x, x)",
        "y = Softmax<axis=2>(x)",
        "y = MatMul(x, z)",
        "k = Constant<value_ints=[0,2,5,6]>() y = ReduceMean(x, k)",
        "p = Constant<value_ints=[1,0,0,0,0,0,1,0,0,0,1,0,0,0,0,0]>() y = Pad(x, p)",
        "s = Constant<value_ints=[1,0,1]>() e = Constant<value_ints=[2,1,2]>() y = Slice(x, s, e)",
    ],
)
def test_ranks_beyond_the_runtimes_limits_are_collapsed(body):
    text = f"g (float[2,2,2,2,2,2,2,2] x, float[2,1,2,1,2,1,2,2] z) => (y) {{ {body} }}"
    assert_matches_onnxruntime(compile_text(text))
