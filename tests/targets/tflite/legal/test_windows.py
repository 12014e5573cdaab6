"""Window geometry, and the convolutions on which runtimes differ."""

import numpy as np
import pytest

from tests.support.graphs import seeded_weights
from tests.support.tflite import assert_matches_onnxruntime, compile_text


def image_graph(body, size="1,4,7,8"):
    return f"g (float[{size}] x) => (y) {{ {body} }}"


def test_ceil_mode_pooling_keeps_the_last_window():
    artifact = compile_text(image_graph("y = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)", "1,4,7,7"))
    assert artifact.count("MAX_POOL_2D") == 1
    assert artifact.count("PAD") == 0
    assert_matches_onnxruntime(artifact)


@pytest.mark.parametrize("pads", ["0,0,0,0", "1,1,1,1", "1,0,0,0", "0,0,2,1", "2,2,2,2"])
@pytest.mark.parametrize("pool", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,"])
@pytest.mark.parametrize("ceil_mode", [0, 1])
def test_pools_are_right_and_delegated_with_any_padding(pool, pads, ceil_mode):
    window = f"kernel_shape=[3,3], strides=[2,2], pads=[{pads}], ceil_mode={ceil_mode}"
    artifact = compile_text(image_graph(f"y = {pool} {window}>(x)"))
    assert artifact.is_one_partition
    assert_matches_onnxruntime(artifact, inputs={"x": seeded_weights(1, 4, 7, 8).astype(np.float32) - 1})


def test_max_pooling_after_a_relu_pads_with_zeros():
    artifact = compile_text(
        image_graph("r = Relu(x) y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(r)")
    )
    assert (artifact.count("PAD"), artifact.count("CONCATENATION")) == (1, 0)
    assert_matches_onnxruntime(artifact)


@pytest.mark.parametrize(
    ("window", "pad_count"),
    [
        ("pads=[0,0,0,0]", 0),
        ("pads=[1,1,1,1]", 0),
        ("pads=[2,2,2,2], dilations=[2,2]", 0),
        ("pads=[1,0,1,1], strides=[2,2]", 0),
        ("pads=[1,1,1,1], strides=[2,2]", 1),
        ("pads=[3,0,0,4]", 1),
    ],
)
def test_a_convolution_gets_a_pad_only_where_neither_padding_mode_fits(window, pad_count):
    artifact = compile_text(image_graph(f"y = Conv<{window}>(x, w)"), w=seeded_weights(6, 4, 3, 3))
    assert artifact.count("PAD") == pad_count
    assert artifact.is_one_partition
    assert_matches_onnxruntime(artifact)


@pytest.mark.parametrize(
    ("groups", "outputs", "operator"),
    [(1, 1, "CONV_2D"), (2, 6, "CONV_2D"), (4, 4, "DEPTHWISE_CONV_2D"), (4, 12, "DEPTHWISE_CONV_2D")],
)
def test_a_grouped_convolution_is_one_operator(groups, outputs, operator):
    text = image_graph(f"y = Conv<group={groups}>(x, w, b)")
    artifact = compile_text(text, w=seeded_weights(outputs, 4 // groups, 3, 2), b=seeded_weights(outputs))
    assert artifact.count(operator) == 1
    assert_matches_onnxruntime(artifact)


@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize(
    "window",
    [
        "strides=[2,2]",
        "strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]",
        "strides=[2,3], output_padding=[1,2]",
        'strides=[2,2], auto_pad="SAME_UPPER"',
        'strides=[2,2], auto_pad="SAME_LOWER"',
        "strides=[4,1], pads=[0,2,1,0]",
        "strides=[2,1], dilations=[2,3], pads=[5,0,0,1]",
    ],
)
def test_transposed_convolutions_are_right_and_delegated(window, groups):
    text = image_graph(f"c = ConvTranspose<{window}, group={groups}>(x, w, b) y = Relu(c)")
    artifact = compile_text(text, w=seeded_weights(4, 3, 3, 3), b=seeded_weights(3 * groups))
    assert artifact.is_one_partition
    assert_matches_onnxruntime(artifact)


@pytest.mark.parametrize("size", [(14, 24), (10, 5), (1, 1)])
@pytest.mark.parametrize("coordinates", ["half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"])
@pytest.mark.parametrize("how", ['"linear"', '"nearest", nearest_mode="floor"', '"nearest", nearest_mode="ceil"'])
def test_resizing_follows_onnx_in_every_mode(how, coordinates, size):
    text = image_graph(f'y = Resize<mode={how}, coordinate_transformation_mode="{coordinates}">(x, , , sizes)')
    assert_matches_onnxruntime(compile_text(text, sizes=np.array([1, 4, *size])))


def test_nearest_upsampling_does_not_split_the_delegate():
    how = 'mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric"'
    artifact = compile_text(image_graph(f"y = Resize<{how}>(x, , , sizes)"), sizes=np.array([1, 4, 14, 64]))
    assert artifact.is_one_partition
    assert_matches_onnxruntime(artifact, 0)


@pytest.mark.parametrize("outputs", [1, 5])
def test_a_transposed_convolution_whose_windows_do_not_overlap_is_a_plain_one(outputs):
    text = image_graph("y = ConvTranspose<strides=[2,3]>(x, w, b)", "2,4,7,8")
    artifact = compile_text(text, w=seeded_weights(4, outputs, 2, 3), b=seeded_weights(outputs))
    assert (artifact.count("CONV_2D"), artifact.count("TRANSPOSE_CONV")) == (1, 0)
    assert_matches_onnxruntime(artifact)
