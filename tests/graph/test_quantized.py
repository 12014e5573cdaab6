import numpy as np
import onnx_ir as ir
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from edgecc.graph.load import load_source
from edgecc.graph.marks import precision_of
from edgecc.graph.normalise import normalise
from edgecc.graph.quantized import is_quantized, to_float
from edgecc.graph.reference import Reference
from edgecc.graph.values import constant_of
from edgecc.precision import Precision
from tests.support.conformance import in_tflite
from tests.support.graphs import assert_same_outputs, normalised, op_counts, parsed, seeded_inputs
from tests.support.shared import shared_path

NETWORK = """g (float[1,3,12,12] x) => (float[1,5] y) {
    a = Conv<pads=[1,1,1,1]>(x, w1, b1) b = Relu(a)
    c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b)
    d = Conv<pads=[1,1,1,1], group=8>(c, w2, b1) gate = Sigmoid(d) e = Mul(d, gate)
    f = Add(e, c) top, bottom = Split<axis=1, num_outputs=2>(f) g = Concat<axis=1>(bottom, c, top)
    h = GlobalAveragePool(g) i = Reshape(h, tokens)
    j = MatMul(i, w3) k = Add(j, b3) l = Reshape(k, row)
    y = Gemm<transB=1>(l, w4, b4)
}"""
SHAPES = {"w1": (8, 3, 3, 3), "b1": 8, "w2": (8, 1, 3, 3), "w3": (8, 6), "b3": 6, "w4": (5, 12), "b4": 5}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, model):
        self.feeds = (seeded_inputs(model, seed) for seed in range(8))

    def get_next(self):
        return next(self.feeds, None)


@pytest.fixture
def network(tmp_path):
    random = np.random.default_rng(0)
    weights = {name: random.normal(0.05, 0.3, shape) for name, shape in SHAPES.items()}
    model = parsed(NETWORK, tokens=[1, 2, 8], row=[1, 12], **weights)
    ir.save(model, tmp_path / "float.onnx")
    return model, tmp_path / "float.onnx", tmp_path / "quantized.onnx"


def float_nodes(model):
    bridges = ("QuantizeLinear", "DequantizeLinear", "Identity")
    return [
        node.op_type for node in model.graph if node.op_type not in bridges and precision_of(node) is Precision.FP32
    ]


def stored(node, index):
    """The integers, scale and zero point of a node's operand."""
    return [constant_of(value) for value in node.inputs[index].producer().inputs]


def assert_same_in_tflite(model, tolerance):
    inputs = seeded_inputs(model)
    actual = in_tflite(model, inputs)
    for name, expected in Reference(model).run(inputs).items():
        np.testing.assert_allclose(actual[name], expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("activations", "weights"),
    [(QuantType.QInt8, QuantType.QInt8), (QuantType.QUInt8, QuantType.QInt8), (QuantType.QUInt8, QuantType.QUInt8)],
)
def test_statically_quantized_models_stay_wholly_in_integers(network, form, per_channel, activations, weights):
    model, source, result = network
    types = {"activation_type": activations, "weight_type": weights}
    # Seven-bit weights, because the reference's own kernels saturate with eight on some processors.
    quantization.quantize_static(
        source, result, Calibration(model), form, per_channel=per_channel, reduce_range=True, **types
    )
    loaded = load_source(result)
    assert float_nodes(loaded.model) == []
    assert loaded.notes == ()
    assert not any(value.dtype == ir.DataType.UINT8 for node in loaded.model.graph for value in node.outputs)
    assert_same_outputs(loaded.original, loaded.model, 0.01)
    assert_same_in_tflite(loaded.model, 0.03)
    assert_same_outputs(model, to_float(loaded.model), 0.08)


@pytest.mark.parametrize("weights", [QuantType.QInt8, QuantType.QUInt8])
def test_dynamically_quantized_layers_are_marked_so(network, weights):
    model, source, result = network
    quantization.quantize_dynamic(source, result, weight_type=weights)
    normal = load_source(result).model
    marks = [precision_of(node) for node in normal.graph if node.op_type in ("Conv", "Gemm")]
    assert marks == [Precision.INT8_DYNAMIC, Precision.FP32, Precision.INT8_DYNAMIC, Precision.INT8_DYNAMIC]
    assert "Round" not in op_counts(normal)
    assert_same_outputs(model, normal, 0.03)
    assert_same_in_tflite(normal, 0.03)


DENSE = """g (float[1,2] x) => (y) {
    q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero)
    w = DequantizeLinear(levels, weight_step, weight_zero) h = MatMul(d, w)
    r = QuantizeLinear(h, step, zero) y = DequantizeLinear(r, step, zero)
}"""


def test_only_filters_that_do_not_fit_about_zero_get_a_new_scale():
    levels = np.array([[0, 255], [100, 3]], np.uint8)
    normal = normalised(DENSE, step=0.1, zero=np.uint8(120), levels=levels, weight_step=0.01, weight_zero=np.uint8(30))
    (layer,) = (node for node in normal.graph if node.op_type == "Gemm")
    integers, scales, zero_points = stored(layer, 1)
    assert integers.tolist() == [[-30, 70], [127, -15]]
    np.testing.assert_allclose(scales, [0.01, 2.25 / 127], rtol=1e-6)
    assert not zero_points.any()
    assert stored(layer, 0)[2] == -8


def test_weight_only_quantization_folds_to_float():
    text = "g (float[1,2] x) => (y) { w = DequantizeLinear(levels, step) y = MatMul(x, w) }"
    normal = normalised(text, levels=np.eye(2, dtype=np.int8), step=0.5)
    assert op_counts(normal) == {"Gemm": 1}
    assert not is_quantized(normal)


def test_a_quantized_embedding_table_stays_eight_bit():
    text = "g (int64[3] ids) => (y) { rows = Gather(table, ids) y = DequantizeLinear(rows, step, zero) }"
    model = parsed(text, table=np.arange(256, dtype=np.uint8).reshape(4, 64), step=0.5, zero=np.uint8(9))
    normal = normalise(model)
    assert max(value.const_value.nbytes for value in normal.graph.initializers.values()) == 256
    assert_same_outputs(model, normal, 0)
    assert_same_in_tflite(normal, 0)


def test_unsigned_inputs_and_outputs_keep_their_type_round_signed_layers():
    text = """g (uint8[1,2,4,4] x) => (uint8[1,2,4,4] y) {
        h = QLinearConv(x, step, zero, w, small, signed_zero, step, zero) y = Transpose<perm=[0,1,3,2]>(h)
    }"""
    constants = {"step": 0.1, "zero": np.uint8(100), "small": 0.01, "signed_zero": np.int8(0)}
    model = parsed(text, w=np.array([[50, -3], [7, 40]], np.int8).reshape(2, 2, 1, 1), **constants)
    normal = normalise(model)
    assert "Conv" not in float_nodes(normal)
    assert_same_outputs(model, normal, 1 / 100)
    assert_same_in_tflite(normal, 1 / 100)


@pytest.mark.parametrize("name", ["ad", "ic", "kws", "vww"])
def test_real_quantized_models_keep_their_scales(name):
    source = load_source(shared_path(f"models/tiny/{name}_int8.onnx"))
    assert is_quantized(source.model)
    assert float_nodes(source.model) == []
    assert_same_outputs(source.original, source.model, 0.01)
    assert not any(precision_of(node).is_static for node in to_float(source.model).graph)
