"""The model being trained: its graph in torch, its trained weights, and the constraints on them."""

from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

import onnx_ir as ir
import torch
from torch import Tensor

from ..graph.in_torch.graph import Inputs, TorchGraph
from ..graph.layers import WEIGHTED, layer_shape_of, window_of
from ..graph.marks import origin_of
from .constraint import Constraint

Tensors = Mapping[str, Tensor]

_AFFINE = (*WEIGHTED, "LayerNormalization", "PRelu")


def trainable(model: ir.Model, frozen: Collection[str] = (), *, tables: bool = False) -> tuple[str, ...]:
    """The float initializers that only layers read, and none that is frozen. `tables` adds those of embeddings."""

    def learns(node: ir.Node, index: int) -> bool:
        is_weight = index > 0 if node.op_type in _AFFINE else tables and node.op_type == "Gather"
        return is_weight and origin_of(node) not in frozen

    return tuple(
        name
        for name, value in model.graph.initializers.items()
        if value.dtype == ir.DataType.FLOAT and value.uses() and all(learns(*use) for use in value.uses())
    )


class StudentGraph(TorchGraph):
    """oneDNN has no quick bfloat16 gradient for a strided or wide depthwise layer, so those stay in float32."""

    def step(self, node: ir.Node, inputs: Inputs) -> Sequence[Tensor]:
        if not torch.is_autocast_enabled("cpu") or node not in self._slow_in_bfloat16:
            return super().step(node, inputs)
        with torch.autocast("cpu", enabled=False):
            return [each.bfloat16() for each in super().step(node, [x if x is None else x.float() for x in inputs])]

    @cached_property
    def _slow_in_bfloat16(self) -> set[ir.Node]:
        depthwise = [node for node in self.nodes if node.op_type == "Conv" and layer_shape_of(node).depthwise]
        return {node for node in depthwise if max(window_of(node).size) > 3 or max(window_of(node).strides) > 1}


class Student:
    def __init__(self, graph: TorchGraph, trained: Iterable[str], constraints: Sequence[Constraint]) -> None:
        self.graph, self.constraints = graph, constraints
        replaced = {name for each in constraints for name in each.replaced}
        self._latent = {name: graph.weights[name].clone().requires_grad_() for name in trained if name not in replaced}
        self.parameters = {f"weight/{name}": tensor for name, tensor in self._latent.items()}
        self.lr_scales: dict[str, float] = {}
        buffers: dict[str, Tensor] = {}
        for index, each in enumerate(constraints):
            for own in (each.parameters, each.buffers):
                own.update({name: tensor.detach().to(graph.device, copy=True) for name, tensor in own.items()})
            self.parameters |= {f"{index}/{name}": tensor.requires_grad_() for name, tensor in each.parameters.items()}
            self.lr_scales |= {f"{index}/{name}": pace for name, pace in each.paces.items()}
            buffers |= {f"{index}/buffer/{name}": tensor for name, tensor in each.buffers.items()}
        self._state = self.parameters | buffers
        """Everything that training changes. It is always changed in place."""

    def run(self, feeds: Tensors, wanted: Iterable[str], *, training: bool) -> dict[str, Tensor]:
        for each in self.constraints:
            each.training = training
        before = self._before if any(type(each).before is not Constraint.before for each in self.constraints) else None
        return self.graph.run({**feeds, **self._weights()}, wanted, self._after, before)

    @torch.no_grad()
    def stepped(self, progress: float) -> None:
        for each in self.constraints:
            each.stepped(self._latent, progress)

    def state_dict(self) -> dict[str, Tensor]:
        """A copy, on the CPU."""
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in self._state.items()}

    @torch.no_grad()
    def load_state_dict(self, state: Tensors) -> None:
        for name, tensor in self._state.items():
            tensor.copy_(state[name])

    @torch.no_grad()
    def export(self) -> ir.Model:
        """A clone of the model that computes, with no constraint, what the student does."""
        for each in self.constraints:
            each.training = False
        weights = self._weights()
        for each in self.constraints:
            weights |= each.folded(ChainMap(weights, self.graph.weights))
        return with_weights(self.graph.model, weights)

    def _weights(self) -> dict[str, Tensor]:
        weights = dict(self._latent)
        for each in self.constraints:
            weights |= each.weights(ChainMap(weights, self.graph.weights))
        return weights

    def _before(self, node: ir.Node, inputs: Inputs) -> Inputs:
        for each in self.constraints:
            inputs = each.before(node, inputs)
        return inputs

    def _after(self, node: ir.Node, inputs: Inputs, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        for each in self.constraints:
            outputs = each.after(node, inputs, outputs)
        return outputs


def with_weights(model: ir.Model, weights: Tensors) -> ir.Model:
    """A clone in which these initializers hold other values, of the types that they had."""
    model = model.clone()
    for name, tensor in weights.items():
        value = model.graph.initializers[name]
        assert value.dtype is not None
        value.const_value = ir.tensor(tensor.detach().cpu().numpy().astype(value.dtype.numpy(), order="C"), name=name)
    return model
