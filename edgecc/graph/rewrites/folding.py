"""Computing a normal-form node whose inputs are all constants."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ...arrays import Array
from ..reference import Reference
from ..values import new_constant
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


def fold(op_type: str, arrays: Sequence[Array | None], attributes: Mapping[str, Any], outputs: int = 1) -> list[Array]:
    if op_type in _IN_NUMPY:
        with np.errstate(all="ignore"):
            return [np.asarray(_IN_NUMPY[op_type](*arrays, **attributes))]
    graph = ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name="fold")
    inputs = [None if array is None else new_constant(graph, "input", array) for array in arrays]
    node = ir.node(op_type, inputs, attributes, num_outputs=outputs, graph=graph)
    infer_node(node)
    graph.outputs.extend(node.outputs)
    return list(Reference(ir.Model(graph, ir_version=IR_VERSION)).run({}).values())
