"""From a kernel graph to the calls that compute it and the memory that they use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from edgecc.kernels.graph import Kernel, KernelGraph, Tensor

from .arena import Arena, buffers_of, place
from .cores import Core
from .legal import legalised
from .stages import Call, Stage, is_view, whole

_OWN_STACK_BYTES = 64
"""For `model_run`, and the arguments that it passes on the stack."""


@dataclass(frozen=True, eq=False)
class Program:
    graph: KernelGraph
    """With only kernels that have a routine, in the order that they run."""
    core: Core
    stages: Sequence[Stage]
    storage: Mapping[Tensor, Tensor]
    """The tensor whose bytes each view shares."""
    arena: Arena

    @property
    def kernels(self) -> list[Kernel]:
        """As `Call.index` counts them."""
        return [kernel for kernel in self.graph.kernels if not is_view(kernel)]

    @property
    def calls(self) -> list[Call]:
        return [call for stage in self.stages for call in stage.calls]

    @property
    def stack_bytes(self) -> int:
        return _stack_bytes(self.stages)

    def offset_of(self, tensor: Tensor) -> int:
        return self.arena.offsets[self.storage.get(tensor, tensor)]


def _stack_bytes(stages: Sequence[Stage]) -> int:
    calls = (call for stage in stages for call in stage.calls)
    return _OWN_STACK_BYTES + max((call.routine.stack_bytes + 4 * len(call.inputs) for call in calls), default=0)


def plan(graph: KernelGraph, core: Core, ram_bytes: int | None = None) -> Program:
    graph = replace(graph, kernels=tuple(each for kernel in graph.kernels for each in legalised(kernel)))
    storage: dict[Tensor, Tensor] = {}
    for view in filter(is_view, graph.kernels):
        storage[view.outputs[0]] = storage.get(view.inputs[0], view.inputs[0])
    running = (kernel for kernel in graph.kernels if not is_view(kernel))
    stages = [whole(index, kernel, core, storage) for index, kernel in enumerate(running)]
    inputs, outputs = graph.inputs.values(), [storage.get(each, each) for each in graph.outputs.values()]
    return Program(graph, core, stages, storage, place(buffers_of(stages, inputs, outputs)))
