"""Quantizing small models, and measuring the result on inputs that calibration did not see."""

import numpy as np
import onnx
import onnx_ir as ir

from edgecc.graph.marks import precision_of
from edgecc.graph.reference import Reference
from edgecc.precision import Precision
from edgecc_passes.quantize import Quantize
from tests.support.graphs import seeded_inputs
from tests.support.studies import study_of


def technique_for(model, precision=Precision.INT8, samples=48, **settings):
    return Quantize(study_of(model, samples, precisions=(precision,), **settings))


def apply(technique, choices):
    result = technique.rewrite(choices)(technique.study.model.clone()).model
    onnx.checker.check_model(ir.to_proto(result), full_check=True)
    return result


def quantized(model, precision=Precision.INT8, **settings):
    technique = technique_for(model, precision, **settings)
    return apply(technique, list(technique.propose()))


def unseen_outputs(model, count=24):
    reference = Reference(model)
    return np.stack([next(iter(reference.run(seeded_inputs(model, 1000 + seed)).values())) for seed in range(count)])


def relative_error(source, other):
    expected = unseen_outputs(source)
    return np.sqrt(np.mean((unseen_outputs(other) - expected) ** 2) / np.mean(expected**2))


def float_nodes(model):
    computing = [node for node in model.graph if not node.op_type.endswith("uantizeLinear")]
    return [node.op_type for node in computing if precision_of(node) is Precision.FP32]


def scale_of(node):
    return node.inputs[1].const_value.numpy()


def assert_qdq_form(model):
    for node in model.graph:
        if not precision_of(node).is_static:
            continue
        writer = node.inputs[0].producer()
        if not (node.op_type in ("Relu", "Clip") and precision_of(writer) is precision_of(node)):
            operands = node.inputs[:1] if node.op_type in ("Clip", "Pad") else node.inputs
            reals = [value for value in operands if value is not None and value.dtype == ir.DataType.FLOAT]
            assert {value.producer().op_type for value in reals} == {"DequantizeLinear"}, node
        for output in node.outputs:
            [reader] = output.consumers()
            assert reader.op_type == "QuantizeLinear" or precision_of(reader) is precision_of(node), node
        if node.op_type in ("Conv", "Gemm"):
            fed, weight, bias = (value.producer() for value in node.inputs)
            assert bias.inputs[0].dtype == ir.DataType.INT32
            np.testing.assert_array_equal(scale_of(bias), scale_of(fed) * scale_of(weight))
