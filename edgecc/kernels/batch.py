"""Whether a kernel graph still works when the first axis of its inputs is resized.

It does if every kernel that reads the batch keeps it outermost in memory and treats the samples apart.
"""

from ..errors import Refusal, UnsupportedModelError
from .graph import Kernel, KernelGraph, Tensor
from .ops import BROADCASTING, LAYERS, Op

_FIXED_SHAPE = (Op.TRANSPOSE_CONV, Op.BROADCAST, Op.SCATTER_ADD, Op.NON_MAX_SUPPRESSION, Op.TRIM)


def _mixes_first_axis(kernel: Kernel, batch: int) -> bool:
    source, output, attributes = kernel.inputs[0], kernel.outputs[0], kernel.attributes
    if not output.shape or output.shape[0] % batch:
        return True
    match kernel.op:
        case Op.RESHAPE:
            return False
        case Op.TRANSPOSE:
            return bool(attributes["permutation"][0] != 0)
        case Op.SOFTMAX | Op.LOG_SOFTMAX | Op.TOP_K:
            return source.rank == 1
        case Op.SLICE | Op.PAD | Op.REFLECT_PAD | Op.TILE:
            return output.shape[0] != source.shape[0] or attributes.get("steps", (1,))[0] != 1
    return 0 in attributes.get("axes", ()) or attributes.get("axis") == 0


def _pin(kernel: Kernel, batched: set[Tensor], batch: int) -> str | None:
    """How a kernel that reads the batch fixes its size, if it does."""
    output, flags = kernel.outputs[0], [tensor in batched for tensor in kernel.inputs]
    if kernel.op in _FIXED_SHAPE:
        return "its output's shape is written into the file"
    if kernel.op is Op.GATHER and flags[1]:
        return None if not flags[0] and kernel.attributes["axis"] == 0 else "it looks up across samples"
    if kernel.op in LAYERS and any(flags[1:]):
        return "its weights come from the batch"
    if kernel.op is Op.CONCAT and not all(flags):
        return "it joins the batch to a tensor of fixed size"
    if kernel.op is Op.MATMUL and output.rank == 2:
        return "it multiplies samples by each other" if flags[1] else None
    if kernel.op in BROADCASTING or kernel.op is Op.MATMUL:
        for tensor, is_batched in zip(kernel.inputs, flags, strict=True):
            leading = tensor.shape[0] if tensor.rank == output.rank else None
            if leading not in ([output.shape[0]] if is_batched else [None, 1]):
                return "it pairs the first axis with a tensor of fixed size"
    return "it works along or moves the first axis" if _mixes_first_axis(kernel, batch) else None


def _trace(graph: KernelGraph) -> tuple[set[Tensor], dict[str, str]]:
    ports = [tensor for tensor in graph.inputs.values() if tensor.shape]
    batch = ports[0].shape[0] if ports else 1
    batched, reasons = {tensor for tensor in ports if tensor.shape[0] == batch}, {}
    for kernel in graph.kernels:
        if batched.intersection(kernel.inputs):
            if (reason := _pin(kernel, batched, batch)) is None:
                batched.update(kernel.outputs)
            else:
                reasons[kernel.origin] = f"the batch size cannot be resized, because {reason}"
    return batched, reasons


def pins(graph: KernelGraph) -> dict[str, str]:
    """The nodes that fix the batch size, each with how it does."""
    return _trace(graph)[1]


def batched_tensors(graph: KernelGraph) -> frozenset[Tensor]:
    """The tensors whose first axis grows with the batch."""
    batched, reasons = _trace(graph)
    if reasons:
        ops = {kernel.origin: kernel.op for kernel in graph.kernels}
        refusals = [Refusal(origin, ops[origin], reason) for origin, reason in reasons.items()]
        raise UnsupportedModelError(refusals, "Compile for a fixed batch size, with --input-shape.")
    return frozenset(batched)
