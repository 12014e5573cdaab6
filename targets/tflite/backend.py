"""The back end as the core sees it."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import onnx_ir as ir

from edgecc.errors import Refusal
from edgecc.kernels.graph import Kernel, KernelGraph
from edgecc.precision import Precision

from . import features, packing, support, winograd
from .runtime import LiteRTRunner
from .schedule import schedule, scheduled
from .storage import stored_bytes


class TFLiteBackend:
    name = "tflite"
    artifact_name = "model.tflite"

    def runtime(self) -> str:
        return f"LiteRT {version('ai-edge-litert')}"

    def refusals(self, model: ir.Model) -> Sequence[Refusal]:
        return support.refusals(model)

    def supports(self, node: ir.Node, precision: Precision) -> bool:
        return support.supports(node, precision)

    def algorithms(self, kernel: Kernel) -> Sequence[str]:
        return [*winograd.algorithms(kernel), *packing.algorithms(kernel)]

    def schedule(self, kernel: Kernel) -> Sequence[Kernel]:
        return schedule(kernel)

    def features(self, kernel: Kernel) -> Mapping[str, float]:
        return features.features(kernel)

    def stored_bytes(self, kernel: Kernel) -> int:
        return stored_bytes(kernel)

    def emit(self, graph: KernelGraph, path: Path) -> None:
        from .writer import write  # The schema takes a while to import, and pricing does not need it.

        write(scheduled(graph), path)

    def load(self, path: Path, threads: int = 1) -> LiteRTRunner:
        return LiteRTRunner(path, threads)
