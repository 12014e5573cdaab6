"""Letting a per-channel gain through x * gate(x), by undoing it on the way to the gate alone.

    x -> HardSwish        =>   x -+-> depthwise 1x1 -> Clip(0, 1) -> Mul
                                  +----------------------------------^

A SiLU gets the same depthwise layer before its `Sigmoid`.
"""

import numpy as np
import onnx_ir as ir
from torch import Tensor

from edgecc.arrays import Array
from edgecc.graph.marks import origin_of, set_origin, set_precision
from edgecc.graph.values import name_of, new_constant, new_like
from edgecc.precision import Precision

from .survey import Survey


def shield_gate(gate: ir.Node, gains: Tensor, survey: Survey) -> None:
    """Call this before the survey is rescaled."""
    value, undo = gate.inputs[0], 1 / gains.numpy()
    assert value is not None
    if gate.op_type == "HardSwish":
        opening = _insert(gate, "Clip", [_affine(gate, value, undo / 6, 0.5), *_constants(gate, 0.0, 1.0)])
        gate.op_type = "Mul"
        gate.resize_inputs(2)
        gate.replace_input_with(1, opening)
    else:
        restored = _affine(gate, value, undo, 0.0)
        survey.profiles[name_of(restored)] = survey.profiles[name_of(value)]
        gate.replace_input_with(0, restored)


def _affine(gate: ir.Node, value: ir.Value, slopes: Array, offset: float) -> ir.Value:
    parameters = _constants(gate, slopes.reshape(-1, 1, 1, 1), np.full(len(slopes), offset))
    window = {"kernel_shape": [1, 1], "strides": [1, 1], "dilations": [1, 1], "pads": [0, 0, 0, 0]}
    return _insert(gate, "Conv", [value, *parameters], group=len(slopes), **window)


def _constants(gate: ir.Node, *arrays: Array | float) -> list[ir.Value]:
    assert gate.graph is not None
    return [new_constant(gate.graph, f"{gate.name}.shield", np.asarray(array, np.float32)) for array in arrays]


def _insert(gate: ir.Node, op_type: str, inputs: list[ir.Value], **attributes: int | list[int]) -> ir.Value:
    name = f"{gate.name}.shield.{op_type}"
    node = ir.node(op_type, inputs, attributes, outputs=[new_like(inputs[0], f"{name}.output")], name=name)
    set_origin(node, origin_of(gate))
    set_precision(node, Precision.INT8)
    gate.prepend(node)
    return node.outputs[0]
