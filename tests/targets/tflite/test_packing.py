import pytest

from edgecc.graph.layers import LayerShape, Window
from edgecc.graph.marks import set_algorithm
from edgecc.kernels.blank import blank_layer
from edgecc.kernels.lower import lower
from edgecc.kernels.ops import Op
from edgecc.precision import Precision
from edgecc_targets.tflite import packing
from tests.support.graphs import normalised, seeded_weights
from tests.support.plain_quantizer import quantized
from tests.support.tflite import BACKEND, assert_matches_onnxruntime, compile_model


@pytest.mark.parametrize(
    "window", ["pads=[1,2,1,2]", "pads=[0,0,0,0]", "strides=[1,2], pads=[0,3,1,0], dilations=[2,1]"]
)
@pytest.mark.parametrize(("algorithm", "lanes"), [(None, 6), ("pack-5", 15), ("pack-10", 30)])
@pytest.mark.parametrize(
    ("precision", "tolerance"), [(Precision.FP16, 1e-2), (Precision.INT8, 1e-2), (Precision.INT8_DYNAMIC, 3e-2)]
)
def test_packed_pixels_give_the_same_result(window, algorithm, lanes, precision, tolerance):
    text = f"g (float[2,4,36,71] x) => (y) {{ [thin] c = Conv<{window}>(x, w, b) y = Relu(c) }}"
    model = quantized(normalised(text, w=seeded_weights(3, 4, 3, 5), b=seeded_weights(3)), precision)
    if algorithm:
        set_algorithm(model.graph.node("thin"), algorithm)
    kernels = [each for kernel in lower(model).kernels for each in BACKEND.schedule(kernel)]
    assert [each.outputs[0].shape[3] for each in kernels if each.op is Op.CONV] == [lanes]
    artifact = compile_model(model)
    assert artifact.is_one_partition
    assert_matches_onnxruntime(artifact, tolerance)


@pytest.mark.parametrize(
    ("outputs", "window", "offered"),
    [
        (3, Window((3, 3)), ["pack-5", "pack-10"]),
        (16, Window((3, 3)), ["pack-2"]),
        (17, Window((3, 3)), []),
        (3, Window(), []),
    ],
)
def test_only_thin_layers_whose_windows_overlap_are_offered_it(outputs, window, offered):
    assert packing.algorithms(blank_layer(LayerShape(8, outputs, (64, 64), window))) == offered
