"""What a layer of the compressed model ought to give: the source's output there, and what its shortcut has lost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir
import torch
from torch import Tensor

from ..graph.in_torch.graph import TorchGraph
from ..graph.in_torch.windows import resize
from ..graph.layers import Layer, Pair, layer_of
from ..graph.values import name_of, only_reader, shape_of
from ..search.statistics.finite import finite

_RECTIFIERS = ("Relu", "Clip", "LeakyRelu", "HardSwish", "Gelu", "Elu")


@dataclass(frozen=True, eq=False)
class Example:
    """One batch at one layer."""

    inputs: Tensor
    wanted: Tensor
    shortcut: Tensor | None
    """What is added to the layer's output before its activation."""

    @classmethod
    def joined(cls, batches: Sequence["Example"]) -> "Example":
        inputs, wanted = torch.cat([each.inputs for each in batches]), torch.cat([each.wanted for each in batches])
        shortcuts = [each.shortcut for each in batches if each.shortcut is not None]
        return cls(inputs, wanted, torch.cat(shortcuts) if shortcuts else None)


@dataclass(frozen=True, eq=False)
class Target:
    source: Layer
    kept: Tensor | None
    """The source's output channels that pruning has left; None for all."""
    shortcuts: tuple[str, str] | None
    """The value that is added to the layer's output, in the source and in the compressed model."""
    activation: tuple[str, str] | None
    """The source's values before and after the rectifier that follows the layer and its shortcut."""
    grid: Pair | None = None
    """The layer's output size, where it has a lower resolution than the source's."""

    @classmethod
    def of(cls, layer: Layer, source: Layer, graph: TorchGraph, live: list[ir.Value]) -> "Target":
        kept = layer.node.meta.get("kept_outputs")
        theirs, ours = _shortcut(source.node), _shortcut(layer.node)
        shortcuts = None
        if theirs and ours and theirs[0].name == ours[0].name and graph.is_sampled(ours[1]):
            # A long branch that is still to be refitted will mend its own error.
            pending = graph.nodes_for([name_of(ours[1])], {name_of(value) for value in live})
            if sum(layer_of(node) is not None for node in pending) <= 1:
                shortcuts = name_of(theirs[1]), name_of(ours[1])
        activation = _activation(theirs[0] if theirs and shortcuts else source.node)
        channels = None if kept is None else torch.tensor(kept, dtype=torch.long)
        grid = None if layer.shape.output_size == source.shape.output_size else layer.shape.output_size
        return cls(source, channels, shortcuts, activation, grid)

    @property
    def source_names(self) -> list[str]:
        return [self.source.output_name, *(self.shortcuts or ())[:1]]

    @property
    def own_names(self) -> list[str]:
        return list(self.shortcuts or ())[1:]

    def example(self, inputs: Tensor, source: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> Example:
        inputs, wanted = finite(inputs), finite(source[self.source.output_name])
        if self.shortcuts:
            wanted = wanted + finite(source[self.shortcuts[0]]).reshape(wanted.shape)
        if self.kept is not None:
            wanted = wanted[:, :, self.kept]
        if self.grid is not None:
            sizes, images = torch.tensor(self.grid), wanted.flatten(0, 1)
            images = resize(images, None, None, sizes, mode="linear", coordinate_transformation_mode="asymmetric")
            wanted = torch.unflatten(images, 0, wanted.shape[:2])
        if not self.shortcuts:
            return Example(inputs, wanted, None)
        shortcut = finite(own[self.shortcuts[1]]).reshape(wanted.shape)
        return Example(inputs, wanted - shortcut, shortcut)

    def activated(self, source: TorchGraph, values: Tensor) -> Tensor:
        assert self.activation is not None
        before, after = self.activation
        return source.run({before: values}, [after])[after]

    def narrowed(self, gradient: Tensor) -> Tensor:
        return gradient if self.kept is None else gradient[self.kept][:, self.kept]


def _activation(node: ir.Node) -> tuple[str, str] | None:
    value = node.outputs[0]
    readers = value.consumers()
    if value.is_graph_output() or not readers:
        return None
    last = max(readers, key=lambda reader: reader.op_type == "Mul")
    if len(readers) == 1 and last.op_type == "Reshape":
        return _activation(last)
    gates = [reader.outputs[0] for reader in readers if reader.op_type in ("Sigmoid", "HardSigmoid")]
    self_gated = len(readers) == 2 and last.op_type == "Mul" and set(last.inputs) == {value, *gates}
    if self_gated or (len(readers) == 1 and last.op_type in _RECTIFIERS):
        return name_of(value), name_of(last.outputs[0])
    return None


def _shortcut(node: ir.Node) -> tuple[ir.Node, ir.Value] | None:
    """The `Add` that alone reads the node's output, perhaps reshaped, and its other operand."""
    value = node.outputs[0]
    if (reader := only_reader(value)) is None:
        return None
    if reader.op_type == "Reshape":
        return _shortcut(reader)
    other = reader.inputs[1 - reader.inputs.index(value)] if reader.op_type == "Add" else None
    if other is None or other.is_initializer() or shape_of(other) != shape_of(value):
        return None
    return reader, other
