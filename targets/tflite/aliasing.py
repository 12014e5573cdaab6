"""Keeping reshapes safe from LiteRT's memory planner.

A reshape shares its input's memory, and some operators overwrite an input that nothing else reads. The planner counts
the readers of the first and last tensors in such a chain, but not of those between, which it may then overwrite:

    a -> ADD -> b -> RESHAPE -> c -> MUL        a, b and c share memory, and MUL destroys b
                b -> another reader
"""

from collections import Counter
from dataclasses import replace

from edgecc.kernels.graph import Kernel, KernelGraph, Tensor
from edgecc.kernels.ops import Op

_OVERWRITING = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.SOFTMAX)


def with_safe_reshapes(graph: KernelGraph) -> KernelGraph:
    return _guarded(_unchained(graph))


def _unchained(graph: KernelGraph) -> KernelGraph:
    """No reshape reads another, and none is left that changes nothing."""
    sources: dict[Tensor, Tensor] = {}
    kernels = []

    def plain(tensor: Tensor) -> Tensor:
        return sources[tensor] if tensor in sources and sources[tensor].shape == tensor.shape else tensor

    for kernel in graph.kernels:
        if kernel.op is Op.RESHAPE and kernel.inputs[0].data is None:
            inputs: tuple[Tensor, ...] = (sources.get(kernel.inputs[0], kernel.inputs[0]),)
            sources[kernel.outputs[0]] = inputs[0]
        else:
            inputs = tuple(map(plain, kernel.inputs))
        kernels.append(kernel if inputs == kernel.inputs else replace(kernel, inputs=inputs))
    return replace(graph, kernels=tuple(kernels)).without_unused_kernels()


def _guarded(graph: KernelGraph) -> KernelGraph:
    """Where harm is still possible, the reshaped tensor gets a second, idle reader. That costs no time."""
    readers = Counter([*graph.outputs.values(), *(tensor for kernel in graph.kernels for tensor in kernel.inputs)])
    overwritten = {tensor for kernel in graph.kernels if kernel.op in _OVERWRITING for tensor in kernel.inputs}
    in_place = {kernel.outputs[0] for kernel in graph.kernels if kernel.op in _OVERWRITING}
    kernels = []
    for kernel in graph.kernels:
        kernels.append(kernel)
        source, result = kernel.inputs[0], kernel.outputs[0]
        is_shared = kernel.op is Op.RESHAPE and source in in_place and readers[source] > 1
        if is_shared and result in overwritten and readers[result] == 1:
            kernels.append(Kernel(Op.RESHAPE, (result,), (replace(result, name=""),), kernel.origin, kernel.precision))
    return replace(graph, kernels=tuple(kernels))
