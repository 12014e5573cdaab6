"""How heavy a model is to run in torch, so that a stage can tell how many samples it can afford."""

import onnx_ir as ir
import torch

from ..graph.in_torch.graph import sample_bytes
from ..graph.layers import layers_of

_MACS_PER_BYTE = 8


def work_of(model: ir.Model) -> int:
    """One sample's multiply-adds, with each byte that is written counted as the few that take as long."""
    written = sum(sample_bytes(value) for node in model.graph for value in node.outputs)
    return max(1, sum(layer.shape.macs for layer in layers_of(model)) + _MACS_PER_BYTE * written)


def has_fast_bfloat16() -> bool:
    """Whether this CPU multiplies bfloat16 in hardware. Elsewhere it is slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def has_fast_int8() -> bool:
    """Whether torch multiplies 8-bit matrices in oneDNN. Elsewhere it uses a plain loop."""
    return bool(torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx512_vnni"))  # type: ignore[no-untyped-call]
