import numpy as np
import pytest

from edgecc.graph.layers import LayerShape, Window
from edgecc.graph.marks import set_algorithm
from edgecc.kernels.blank import blank_layer
from edgecc.kernels.lower import lower
from edgecc.kernels.ops import Op
from edgecc.precision import Precision
from edgecc_targets.tflite import stems
from tests.support.graphs import normalised, seeded_inputs, seeded_weights
from tests.support.plain_quantizer import quantized
from tests.support.tflite import BACKEND, compile_model


@pytest.mark.parametrize("seed", range(24))
def test_a_folded_stem_gives_the_same_integers(seed):
    random = np.random.default_rng(seed)
    stride, channels, filters = (int(each) for each in random.integers((2, 1, 2), (5, 5, 20)))
    taps, width = int(random.integers(stride, 8)), stride * int(random.integers(4, 40))
    pads = [1, int(random.integers(taps)), 0, int(random.integers(taps))]
    text = (
        f"g (float[2,{channels},33,{width}] x) => (y) {{ [stem] y = Conv<strides=[2,{stride}], pads={pads}>(x, w, b) }}"
    )
    source = normalised(text, w=seeded_weights(filters, channels, 3, taps), b=seeded_weights(filters))
    model, feed = quantized(source, (Precision.INT8, Precision.INT8_DYNAMIC)[seed % 2]), seeded_inputs(source)
    expected = compile_model(model).run(feed)["y"]
    set_algorithm(model.graph.node("stem"), stems.FOLD)
    kernels = [each for kernel in lower(model).kernels for each in BACKEND.schedule(kernel)]
    assert [each.inputs[0].shape[3] for each in kernels if each.op is Op.CONV] == [stride * channels]
    artifact = compile_model(model)
    assert artifact.is_one_partition
    np.testing.assert_allclose(artifact.run(feed)["y"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("channels", "width", "window", "offered"),
    [
        (3, 64, Window((7, 7), (2, 2)), ["fold"]),
        (3, 65, Window((7, 7), (2, 2)), []),
        (3, 64, Window((3, 3)), []),
        (16, 64, Window((3, 3), (2, 2)), []),
    ],
)
def test_only_a_strided_layer_of_few_channels_is_offered_it(channels, width, window, offered):
    assert stems.algorithms(blank_layer(LayerShape(channels, 64, (64, width), window))) == offered
