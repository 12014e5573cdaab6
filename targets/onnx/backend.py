"""The back end as the core sees it."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import onnx_ir as ir

from edgecc.backend import Runner
from edgecc.cost.gpu_work import gpu_work
from edgecc.errors import InputError, Refusal
from edgecc.graph.interface.batch import save_onnx
from edgecc.kernels.graph import Kernel, KernelGraph
from edgecc.kernels.ops import Op
from edgecc.precision import Precision

from . import runtime, support
from .writer import for_tensorrt

# TensorRT's fast layouts hold channels 8 at a time in floats and 32 at a time in INT8.
_DEPTH_TILES = {Precision.INT8: 32}
_FLOAT_DEPTH_TILE = 8
_COLUMN_TILE = 32
_NODE_BYTES = 200


class OnnxBackend:
    name = "onnx"
    artifact_name = "model.onnx"
    symmetric_activations = True

    def runtime(self) -> str:
        return f"onnxruntime {version('onnxruntime')}"

    def computes_in_half(self, precision: Precision) -> bool:
        return precision is Precision.FP16

    def refusals(self, model: ir.Model) -> Sequence[Refusal]:
        return support.refusals(model)

    def supports(self, node: ir.Node, precision: Precision) -> bool:
        return support.supports(node, precision)

    def algorithms(self, kernel: Kernel) -> Sequence[str]:
        """TensorRT times its own on the board, and picks."""
        return ()

    def schedule(self, kernel: Kernel) -> Sequence[Kernel]:
        return (kernel,)

    def features(self, kernel: Kernel) -> Mapping[str, float]:
        if kernel.op is Op.RESHAPE:
            return {}
        return gpu_work(kernel, _DEPTH_TILES.get(kernel.precision, _FLOAT_DEPTH_TILE), _COLUMN_TILE)

    def stored_bytes(self, kernel: Kernel) -> int:
        """Weights for fp16 are stored as float32, which every release of TensorRT reads."""
        constants = (tensor for tensor in kernel.inputs if tensor.data is not None)
        return _NODE_BYTES + sum(each.size * (1 if each.dtype.itemsize == 1 else 4) for each in constants)

    def emit(self, graph: KernelGraph, path: Path) -> None:
        if graph.model is None:
            raise InputError(
                "the back end onnx cannot be timed kernel by kernel", "Use it with a Jetson as the target."
            )
        save_onnx(for_tensorrt(graph.model), path)

    def load(self, path: Path, threads: int = 1) -> Runner:
        return runtime.load(path, threads)
