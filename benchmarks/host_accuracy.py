"""The `host` cost model against whole models, none of which it was fitted to.

    python -m benchmarks.host_accuracy

Other precisions are timed with made-up weights and scales, which cost the same as real ones.
"""

import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.common import CORPUS, imagenet_model, print_header, print_row
from edgecc.backend import Backend, load_backend
from edgecc.cost.device import load_device
from edgecc.cost.model import CostModel, cost_model
from edgecc.cost.retyping import blank_graph
from edgecc.graph.load import load_source
from edgecc.kernels.blank import with_scales
from edgecc.kernels.graph import Kernel, KernelGraph, Tensor
from edgecc.kernels.lower import lower
from edgecc.kernels.scales import per_tensor
from edgecc.precision import Precision
from edgecc.transport.local import measure

CLASSIFIERS = ("resnet18", "resnet50", "mobilenetv2", "mobilenetv3", "efficientnet")
OTHERS = ("yolox_nano", "deeplab_v3", "fastestdet", "super_resolution", "ultraface_rfb320", "mnist")


def runnable(graph: KernelGraph) -> KernelGraph:
    """Blank kernels with random weights, and one scale for every integer activation."""
    random = np.random.default_rng(0)

    @cache
    def activation(tensor: Tensor) -> Tensor:
        return replace(tensor, quantization=per_tensor(2.0**-4)) if tensor.dtype == np.int8 else tensor

    def constant(tensor: Tensor) -> Tensor:
        if tensor.data is None or any(tensor.data.strides):
            return tensor
        return replace(tensor, data=random.integers(-1, 2, tensor.shape, np.int8).astype(tensor.dtype))

    def filled(kernel: Kernel) -> Kernel:
        pairs = zip(kernel.inputs, with_scales(kernel).inputs, strict=True)
        inputs = tuple(activation(old) if old.data is None else constant(new) for old, new in pairs)
        return replace(kernel, inputs=inputs, outputs=tuple(map(activation, kernel.outputs)))

    return replace(graph, kernels=tuple(map(filled, graph.kernels)))


def variants(path: Path, backend: Backend, cost: CostModel) -> Iterator[tuple[str, KernelGraph]]:
    model = load_source(path).model
    graph = lower(model)
    yield "fp32", graph
    fastest = [
        min([kernel, *(replace(kernel, algorithm=name) for name in backend.algorithms(kernel))], key=cost.kernel_ms)
        for kernel in graph.kernels
    ]
    if any(kernel.algorithm for kernel in fastest):
        yield "Winograd", replace(graph, kernels=tuple(fastest))
    for precision in (Precision.INT8, Precision.INT8_DYNAMIC):
        yield precision, runnable(blank_graph(model, precision, backend))


def main() -> None:
    backend = load_backend("tflite")
    cost = cost_model(load_device("host"), backend)
    paths = {name: imagenet_model(name) for name in CLASSIFIERS} | {name: CORPUS / f"{name}.onnx" for name in OTHERS}
    errors = []
    print_header("Model", "Form", "Measured, ms", "Predicted, ms", "Error")
    with tempfile.TemporaryDirectory() as folder:
        for name, path in paths.items():
            for form, graph in variants(path, backend, cost):
                artifact = Path(folder) / f"{len(errors)}.tflite"
                backend.emit(graph, artifact)
                measured, predicted = measure(backend, artifact, seconds=0.3).ms, cost.latency(graph.kernels).ms
                errors.append(abs(predicted / measured - 1))
                print_row(name, form, f"{measured:.3g}", f"{predicted:.3g}", f"{predicted / measured - 1:+.0%}")
    within = sum(error <= 0.1 for error in errors)
    print(f"\n{within} of {len(errors)} within 10%; median {statistics.median(errors):.0%}, worst {max(errors):.0%}")


if __name__ == "__main__":
    main()
