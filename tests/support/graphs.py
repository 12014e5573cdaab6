"""Small graphs in ONNX text, and comparing models in onnxruntime."""

import re
from collections import Counter

import numpy as np
import onnx_ir as ir

from edgecc.graph.normalise import normalise
from edgecc.graph.reference import Reference


def parsed(onnx_text, opset=21, **initializers):
    """The model as written, as in `g (float[1,4] x) => (y) { y = Add(x, b) }`. Float initializers become float32."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    arrays = {
        name: np.asarray(array) for name, array in initializers.items() if name in re.findall(r"[\w.]+", onnx_text)
    }
    tensors = [
        ir.tensor(array.astype(np.float32) if array.dtype == np.float64 else array, name=name)
        for name, array in arrays.items()
    ]
    return ir.from_onnx_text(onnx_text if onnx_text.lstrip().startswith("<") else header + onnx_text, tensors)


def normalised(onnx_text, **initializers):
    return normalise(parsed(onnx_text, **initializers))


def op_counts(model):
    return Counter(node.op_type for node in model.graph)


def seeded_weights(*shape, seed=0):
    """Scaled so that a layer keeps its input's size."""
    return np.random.default_rng([seed, *shape]).standard_normal(shape) / np.sqrt(np.prod(shape[1:]))


def seeded_inputs(model, seed=0):
    """Normal floats; zeros and ones for booleans and wide integers, which may be indices; any value for 8 bits."""
    random = np.random.default_rng(seed)

    def draw(dtype, shape):
        if dtype.kind == "f":
            return random.standard_normal(shape)
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in (np.int8, np.uint8) else (0, 1)
        return random.integers(low, high + 1, shape)

    return {
        value.name: np.asarray(draw(value.dtype.numpy(), value.shape.numpy()), value.dtype.numpy())
        for value in model.graph.inputs
        if not value.is_initializer()
    }


def assert_same_outputs(model_a, model_b, tolerance=1e-5, inputs=None):
    """Same names, order, shapes and types, and values within `tolerance` of the largest in each of `model_a`'s."""
    inputs = seeded_inputs(model_a) if inputs is None else inputs
    expected, actual = Reference(model_a).run(inputs), Reference(model_b).run(inputs)
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        assert (actual[name].shape, actual[name].dtype) == (wanted.shape, wanted.dtype), name
        wanted = wanted.astype(np.float64)
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(actual[name].astype(np.float64), wanted, 0, tolerance * largest, err_msg=name)
