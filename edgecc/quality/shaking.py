"""A copy of a model with noise wherever a runtime may round differently from onnxruntime.

Two right implementations of a deep integer network drift apart: one flipped rounding flips others after it. How far
depends on the model, so it is measured, by running this copy beside the original.
"""

from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir

from ..graph.marks import precision_of
from ..graph.values import constant_of, new_constant
from ..precision import Precision

# Several times one rounding's error, because a layer's sum gathers many.
_SINGLE_NOISE = 2.0**-19
_HALF_NOISE = 2.0**-6
_EXACT = {
    *("Reshape", "Transpose", "Identity", "Concat", "Split", "Slice", "Pad", "Gather", "Expand", "Tile"),
    *("DepthToSpace", "SpaceToDepth", "MaxPool", "Relu", "Clip", "DequantizeLinear", "Cast"),
}


def shaken(model: ir.Model, strength: float) -> ir.Model:
    """At strength 1 the noise is about that of rounding. Each run draws fresh noise, from fixed seeds."""
    model = model.clone()
    graph, serial = model.graph, count()

    def number(value: float) -> ir.Value:
        return new_constant(graph, f"edgecc.shake.{next(serial)}", np.array(value, np.float32))

    def shake(node: ir.Node, index: int) -> None:
        def op(op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
            name = f"edgecc.shake.{next(serial)}"
            graph.insert_before(node, ir.node(op_type, inputs, attributes, outputs=[made := ir.val(name)], name=name))
            return made

        source, precision = node.inputs[index], precision_of(node)
        if node.op_type == "QuantizeLinear":
            step = op("ReduceMax", node.inputs[1], keepdims=0)
        elif precision is Precision.INT8_DYNAMIC and node.op_type in ("Conv", "Gemm"):
            # The runtime spreads 255 steps over the input's range, which is at most twice its largest magnitude.
            step = op("Mul", op("ReduceMax", op("Abs", source), keepdims=0), number(2 / 255))
        else:
            step = op("Mul", source, number(_HALF_NOISE if precision is Precision.FP16 else _SINGLE_NOISE))
        noise = op("RandomUniformLike", source, low=-strength / 2, high=strength / 2, seed=float(next(serial)))
        node.replace_input_with(index, op("Add", source, op("Mul", noise, step)))

    for node in list(graph):
        if node.op_type == "QuantizeLinear":
            if not _keeps_scale(node):
                shake(node, 0)
        elif node.op_type not in _EXACT and not precision_of(node).is_static:
            for index, value in enumerate(node.inputs):
                if value is not None and value.dtype == ir.DataType.FLOAT and not _is_constant(value):
                    shake(node, index)
    return model


def _is_constant(value: ir.Value) -> bool:
    producer = value.producer()
    is_weight = producer is not None and producer.op_type == "DequantizeLinear"
    return constant_of(producer.inputs[0] if producer is not None and is_weight else value) is not None


def _keeps_scale(quantize: ir.Node) -> bool:
    """Whether it stores integers that were only moved about, which no runtime rounds."""
    value = quantize.inputs[0]
    while value is not None and (node := value.producer()) is not None and node.op_type in _EXACT:
        if node.op_type == "DequantizeLinear":
            scales = [constant_of(each.inputs[1]) for each in (node, quantize)]
            return scales[0] is not None and scales[1] is not None and np.array_equal(scales[0], scales[1])
        if node.op_type == "Concat":
            return False
        value = node.inputs[0]
    return False
