"""Writing nodes into a graph in the normal form."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ...arrays import Array
from ..layers import WEIGHTED
from .folding import fold
from .inference import OPSET, infer_node
from .tensor import Tensor

STEPS = "edgecc.steps"
"""In the `meta` of a constant that was stored as integers: the step between levels, for each of its elements."""

_KEEP_STEPS = frozenset({"Reshape", "Transpose", "Slice", "Gather", "Mul"})


class Names:
    """Hands out each name once."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._repeats: Counter[str] = Counter()

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}.{self._repeats[wanted]}"
        self._taken.add(name)
        return name


class Builder:
    """Every node has its shape as soon as it is written, and a node of constants is computed instead.

    So one walk over a source reaches the fixed point of shape inference and constant folding.
    """

    def __init__(self, name: str) -> None:
        self.graph = ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name=name)
        self.node_names, self.value_names = Names(), Names()
        self.written: list[ir.Node] = []
        """The nodes written since `begin`."""
        self._scope = ""
        self._before: ir.Node | None = None

    def begin(self, scope: str, before: ir.Node | None = None) -> None:
        """Start on the nodes that stand for `scope`. They go before a given node, or at the end."""
        self._scope, self._before, self.written = scope, before, []

    def main_node(self) -> ir.Node | None:
        """Of the nodes written since `begin`, the one that should bear the name of what they stand for."""
        layers = [node for node in self.written if node.op_type in WEIGHTED]
        working = [node for node in self.written if node.op_type != "Reshape"]
        return next(iter(layers or working[::-1] or self.written), None)

    def tensor(self, value: ir.Value | None) -> Tensor:
        assert value is not None
        return Tensor(self, value)

    def constant(self, array: Array, name: str | None = None) -> Tensor:
        tensor = ir.Tensor(array, name=name)
        return Tensor(self, ir.val(name, tensor.dtype, array.shape, const_value=tensor))

    def integers(self, values: Sequence[int] | Array | int) -> Tensor:
        return self.constant(np.asarray(values, np.int64))

    def emit(self, op_type: str, inputs: Sequence[Tensor | None], outputs: int = 1, **attributes: Any) -> list[Tensor]:
        if any(tensor and tensor.value.const_value is None for tensor in inputs):
            return self.write(op_type, inputs, outputs, **attributes)
        arrays = [tensor.array if tensor else None for tensor in inputs]
        results = [self.constant(array) for array in fold(op_type, arrays, attributes, outputs)]
        if op_type in _KEEP_STEPS and inputs[0] and (steps := inputs[0].value.meta.get(STEPS)) is not None:
            results[0].value.meta[STEPS] = np.abs(fold(op_type, [steps, *arrays[1:]], attributes)[0])
        return results

    def write(self, op_type: str, inputs: Sequence[Tensor | None], outputs: int = 1, **attributes: Any) -> list[Tensor]:
        """Write a node, even one that could be folded."""
        name = self.node_names.claim(f"{self._scope}/{op_type}")
        values = [tensor.value if tensor else None for tensor in inputs]
        node = ir.node(op_type, values, attributes, num_outputs=outputs, name=name)
        infer_node(node)
        for value in node.outputs:
            value.name = self.value_names.claim(f"{name}_output")
        if self._before is None:
            self.graph.append(node)
        else:
            self.graph.insert_before(self._before, node)
        self.written.append(node)
        return [Tensor(self, value) for value in node.outputs]

    def register_constants(self) -> None:
        """Make initializers of the constants that are still in use, once the graph is final."""
        # Like views of one array are one constant: a weight that several nodes share stays shared.
        views: dict[str, tuple[Array, ir.Value]] = {}
        for node in self.graph:
            for index, value in enumerate(node.inputs):
                if value is None or value.const_value is None or value.is_initializer():
                    continue
                array = value.const_value.numpy()
                view = str(array.__array_interface__)
                if view not in views:
                    name = self.value_names.claim(value.name or f"{node.name}.input{index}")
                    views[view] = array, self.constant(np.asarray(array, order="C"), name).value
                    self.graph.register_initializer(views[view][1])
                node.replace_input_with(index, views[view][1])
