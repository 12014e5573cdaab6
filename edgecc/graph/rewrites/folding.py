"""Computing a normal-form node whose inputs are all constants."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ...arrays import Array
from ..reference import Reference
from .inference import IR_VERSION, OPSET, infer_node


def _divide(left: Array, right: Array) -> Any:
    return left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right


def _slice(data: Array, starts: Array, ends: Array, axes: Array, steps: Array) -> Array:
    index = [slice(None)] * data.ndim
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        index[axis] = slice(start, end, step)
    return data[tuple(index)]


# Shape arithmetic and weight rearranging, where starting a runtime would cost more than the work.
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Max": np.maximum,
    "Min": np.minimum,
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "Not": np.logical_not,
    "Where": np.where,
    "Reshape": np.reshape,
    "Slice": _slice,
    "Expand": np.broadcast_to,
    "Cast": lambda data, to: data.astype(ir.DataType(to).numpy()),
    "Transpose": lambda data, perm: data.transpose(perm),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Gather": lambda data, indices, axis: np.take(data, indices, axis),
    "ReduceSum": lambda data, axes, keepdims: data.sum(tuple(axes), data.dtype, keepdims=bool(keepdims)),
}


def fold(op_type: str, arrays: Sequence[Array], attributes: Mapping[str, Any], outputs: int = 1) -> list[Array]:
    if op_type in _IN_NUMPY:
        with np.errstate(all="ignore"):
            return [np.asarray(_IN_NUMPY[op_type](*arrays, **attributes))]
    constants = [ir.val(f"in{index}", const_value=ir.tensor(array)) for index, array in enumerate(arrays)]
    for constant, array in zip(constants, arrays, strict=True):
        constant.dtype, constant.shape = ir.DataType.from_numpy(array.dtype), ir.Shape(array.shape)
    node = ir.node(op_type, constants, attributes, num_outputs=outputs)
    infer_node(node)
    graph = ir.Graph([], node.outputs, nodes=[node], initializers=constants, opset_imports={"": OPSET}, name="fold")
    return list(Reference(ir.Model(graph, ir_version=IR_VERSION)).run({}).values())
