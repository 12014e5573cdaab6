"""What a form is asked to fit, what it gives back, and how that takes a layer's place in the graph."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from ...arrays import Array
from ...base.heap import make_way_for
from ...graph import marks
from ...graph.layers import Layer, LayerShape
from ...graph.pass_manager import ScheduledPass, run_passes
from ...graph.passes import Pass
from ...graph.values import constant_of, drop_unread_constants, name_of, new_constant, new_like, shape_of
from ..statistics.observation import LayerStatistics

INPUT = -1
"""Stands for the layer's own input among the steps that a step reads."""


@dataclass(frozen=True, eq=False)
class LayerProblem:
    """Come as near as a form can to these weights, where nearness is `statistics.damage`."""

    name: str
    shape: LayerShape
    weight: Tensor
    """[out, in / groups x height x width]."""
    bias: Tensor
    statistics: LayerStatistics

    @classmethod
    def of(cls, layer: Layer, statistics: LayerStatistics) -> "LayerProblem":
        make_way_for(layer.weight.nbytes)
        return cls(layer.name, layer.shape, torch.tensor(layer.weight).flatten(1), torch.tensor(layer.bias), statistics)

    def damage(self, weight: Tensor) -> float:
        return self.statistics.damage(self.weight - weight.flatten(1))

    def bias_for(self, weight: Tensor) -> Tensor:
        """The bias that gives these weights the mean output of the problem's own."""
        groups = self.shape.groups
        error = torch.unflatten(self.weight - weight.flatten(1), 0, (groups, -1))
        return self.bias + (error @ self.statistics.mean.view(groups, -1, 1)).flatten()


@dataclass(frozen=True, eq=False)
class Factor:
    """A `Conv` or a `Gemm`. Factors that are given the very same weight tensor store it once."""

    shape: LayerShape
    weight: Tensor
    bias: Tensor | None = None
    reads: int | None = None
    """The index of the step that feeds it; None for the one before."""
    sparsity: float = 0.0
    """The share of the weights that are zero, and must stay so."""


@dataclass(frozen=True, eq=False)
class Move:
    """An operator of the normal form that only rearranges values."""

    op_type: str
    output_shape: tuple[int, ...]
    inputs: tuple[int | Array, ...]
    """Indices of steps, and constants."""
    attributes: Mapping[str, int | Sequence[int]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Fitted:
    """The steps that replace a layer. The last gives its output."""

    steps: tuple[Factor | Move, ...]
    dense: Tensor | None = None
    """The one weight that the steps amount to, where they were fitted."""

    @classmethod
    def chain(
        cls,
        shapes: Sequence[LayerShape],
        weights: Sequence[Tensor],
        bias: Tensor | None = None,
        dense: Tensor | None = None,
    ) -> "Fitted":
        *inner, last = (
            Factor(shape, weight.reshape(shape.weight_shape)) for shape, weight in zip(shapes, weights, strict=True)
        )
        return cls((*inner, replace(last, bias=bias)), dense)

    def shifted(self, shift: Tensor) -> "Fitted":
        """With this added to each output channel, where the last step has a bias to take it."""
        *inner, last = self.steps
        if isinstance(last, Move) or last.bias is None:
            return self
        return Fitted((*inner, replace(last, bias=last.bias + shift)), self.dense)

    def reseeded(self, seed: int) -> "Fitted":
        """With made-up weights and a bias of its own. A file stores equal ones once, and fitted ones never are."""
        steps, weights = list(self.steps), dict[int, Tensor]()
        for index, step in enumerate(steps):
            if isinstance(step, Factor):
                weight = weights.setdefault(id(step.weight), seeded_weight(step.shape, hash((seed, index))))
                steps[index] = replace(step, weight=weight * (step.weight != 0) if step.sparsity else weight)
        if isinstance(last := steps[-1], Factor):
            steps[-1] = replace(last, bias=last.weight.flatten(1).sum(dim=1))
        return Fitted(tuple(steps))

    def replace(self, node: ir.Node) -> None:
        """Take the node's place. The last step inherits its name and its output's name."""
        graph, name, old = node.graph, name_of(node), node.outputs[0]
        assert graph is not None
        taken = {other.name for other in graph} | {value.name for other in graph for value in other.outputs}
        values = {INPUT: next(value for value in node.inputs if constant_of(value) is None)}
        stored: dict[int, ir.Value] = {}
        nodes = []
        for index, step in enumerate(self.steps):
            part = f"{name}.part{index}"
            while part in taken:
                part += "_"
            if isinstance(step, Move):
                inputs = [
                    values[x] if isinstance(x, int) else new_constant(graph, f"{part}.input", x) for x in step.inputs
                ]
                new = ir.node(step.op_type, inputs, step.attributes, outputs=[new_like(old, part, step.output_shape)])
            else:
                if id(step.weight) not in stored:
                    stored[id(step.weight)] = new_constant(graph, f"{part}.weight", _weight_array(step))
                bias = np.zeros(step.shape.out_channels, np.float32) if step.bias is None else _array(step.bias)
                source = values[index - 1 if step.reads is None else step.reads]
                inputs = [source, stored[id(step.weight)], new_constant(graph, f"{part}.bias", bias)]
                new = _layer_node(step.shape, inputs, new_like(old, part, output_shape(step.shape)))
            new.name = part
            new.metadata_props.update(node.metadata_props)
            marks.set_origin(new, marks.origin_of(node))
            if isinstance(step, Factor) and step.sparsity:
                marks.set_sparsity(new, step.sparsity)
            values[index] = new.outputs[0]
            nodes.append(new)
        assert shape_of(nodes[-1].outputs[0]) == shape_of(old)
        constants = {value for value in node.inputs if value is not None and value.is_initializer()}
        nodes[-1].name = name
        nodes[-1].meta.update(node.meta)
        ir.convenience.replace_nodes_and_values(graph, node, [node], nodes, [old], nodes[-1].outputs)
        drop_unread_constants(graph, constants)


def with_form(source: ir.Model, layer: str, fitted: Fitted, technique: str) -> ir.Model:
    """A clone of the source with one layer replaced, for a trial."""

    def replaced(model: ir.Model) -> ir.Model:
        model = model.clone()
        fitted.replace(model.graph.node(layer))
        return model

    return run_passes(source, ScheduledPass(Pass.FORMS, replaced, f"{technique}, on trial"))


def seeded_weight(shape: LayerShape, seed: int = 0) -> Tensor:
    """Random weights that keep activations at their scale."""
    weight = torch.randn(shape.weight_shape, generator=torch.Generator().manual_seed(seed))
    return weight / math.sqrt(math.prod(shape.weight_shape[1:]))


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.detach().float().numpy())


def _weight_array(factor: Factor) -> Array:
    shape = factor.shape
    return _array(factor.weight).reshape(shape.weight_shape[:2] if shape.dense else shape.weight_shape)


def output_shape(shape: LayerShape) -> tuple[int, ...]:
    return (shape.batch, shape.out_channels, *(() if shape.dense else shape.output_size))


def _layer_node(shape: LayerShape, inputs: Sequence[ir.Value | None], output: ir.Value) -> ir.Node:
    if shape.dense:
        return ir.node("Gemm", inputs, {"transB": 1}, outputs=[output])
    window = shape.window
    attributes = {
        "kernel_shape": window.size,
        "strides": window.strides,
        "dilations": window.dilations,
        "pads": window.pads,
    }
    return ir.node("Conv", inputs, {**attributes, "group": shape.groups}, outputs=[output])
