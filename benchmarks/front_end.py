"""How long real models take to load and normalise, and how closely the result matches onnxruntime on the source.

python -m benchmarks.front_end
"""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgecc.graph.load import load_source
from edgecc.graph.reference import Reference
from tests.support.graphs import seeded_inputs

from .common import error_over_range, imagenet_model, print_header, print_row
from .transformers import MINILM_SHAPES, minilm, vit


def report(name: str, path: Path, shapes: Mapping[str, Sequence[int]] | None = None) -> None:
    started_s = time.process_time()
    source = load_source(path, shapes)
    taken_s = time.process_time() - started_s
    inputs = seeded_inputs(source.model)
    expected, actual = (Reference(model).run(inputs) for model in (source.original, source.model))
    error = error_over_range(expected, actual)
    print_row(name, len(source.original.graph), len(source.model.graph), f"{taken_s:.2f}", f"{error:.0e}")


if __name__ == "__main__":
    print_header("Model", "Nodes in the file", "Nodes after", "CPU s", "Largest error / output range")
    report("MobileNetV3-L", imagenet_model("mobilenetv3"))
    report("ResNet-50", imagenet_model("resnet50"))
    report("MiniLM, 128 tokens", minilm(), MINILM_SHAPES)
    report("ViT-B/16", vit())
