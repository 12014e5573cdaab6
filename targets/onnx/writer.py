"""A model in the normal form, rewritten at opset 13 with float biases, as every JetPack's TensorRT reads it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import defs
from onnx_ir.passes.common import RemoveUnusedNodesPass

from edgecc.graph.values import constant_of, name_of, new_constant

OPSET = 13
_IR_VERSION = 7


class _Spelling:
    """The nodes that stand for one."""

    def __init__(self, graph: ir.Graph, node: ir.Node) -> None:
        self._graph, self._node = graph, node

    def __call__(self, op_type: str, *inputs: ir.Value | float | None, **attributes: Any) -> ir.Value:
        name = f"{name_of(self._node)}/{op_type}{len(self._graph)}"
        operands = [self.constant(each) if isinstance(each, float) else each for each in inputs]
        node = ir.node(op_type, operands, attributes, outputs=[ir.val(name, self._node.outputs[0].dtype)], name=name)
        self._graph.insert_before(self._node, node)
        return node.outputs[0]

    def constant(self, values: Any) -> ir.Value:
        return new_constant(self._graph, f"{name_of(self._node)}/constant", np.asarray(values, np.float32))


def for_tensorrt(source: ir.Model) -> ir.Model:
    model = source.clone()
    model.meta.update(source.meta)
    graph = model.graph
    for node in list(graph):
        if (rule := _RULES.get(node.op_type)) and (result := rule(_Spelling(graph, node), node)):
            old = node.outputs[0]
            old.replace_all_uses_with(result, replace_graph_outputs=True)
            graph.remove(node, safe=True)
            if not result.is_initializer():
                result.name, result.shape = old.name, old.shape
    for node in graph:
        # An attribute that came later has its default in the normal form, which is what opset 13 does.
        for name in node.attributes.keys() - defs.get_schema(node.op_type, OPSET).attributes.keys():
            del node.attributes[name]
        node.metadata_props.clear()
        node.version = OPSET
    model.opset_imports[""], model.ir_version = OPSET, _IR_VERSION
    return RemoveUnusedNodesPass()(model).model


def _hard_swish(spell: _Spelling, node: ir.Node) -> ir.Value:
    return spell("Mul", node.inputs[0], spell("HardSigmoid", node.inputs[0], alpha=1 / 6, beta=0.5))


def _gelu(spell: _Spelling, node: ir.Node) -> ir.Value:
    (source,) = node.inputs
    if node.attributes.get_string("approximate", "none") == "none":
        curve = spell("Erf", spell("Div", source, math.sqrt(2)))
    else:
        cubic = spell("Add", source, spell("Mul", spell("Pow", source, 3.0), 0.044715))
        curve = spell("Tanh", spell("Mul", cubic, math.sqrt(2 / math.pi)))
    return spell("Mul", spell("Mul", source, spell("Add", curve, 1.0)), 0.5)


def _layer_norm(spell: _Spelling, node: ir.Node) -> ir.Value:
    source, scale, bias = node.inputs
    centred = spell("Sub", source, spell("ReduceMean", source, axes=[-1]))
    variance = spell("ReduceMean", spell("Pow", centred, 2.0), axes=[-1])
    deviation = spell("Sqrt", spell("Add", variance, node.attributes.get_float("epsilon", 1e-5)))
    return spell("Add", spell("Mul", spell("Div", centred, deviation), scale), bias)


def _reduction(spell: _Spelling, node: ir.Node) -> ir.Value:
    axes = constant_of(node.inputs[1])
    assert axes is not None
    return spell(node.op_type, node.inputs[0], axes=axes.tolist(), keepdims=node.attributes.get_int("keepdims", 1))


def _float_bias(spell: _Spelling, node: ir.Node) -> ir.Value | None:
    stored, scale = map(constant_of, node.inputs[:2])
    return spell.constant(stored * scale) if stored is not None and stored.dtype == np.int32 else None


_RULES: dict[str, Callable[[_Spelling, ir.Node], ir.Value | None]] = {
    "HardSwish": _hard_swish,
    "Gelu": _gelu,
    "LayerNormalization": _layer_norm,
    "DequantizeLinear": _float_bias,
    **dict.fromkeys(("ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"), _reduction),
}
