"""Exact speed with no data: float models with Winograd layers, beside onnxruntime on one thread."""

from functools import partial

import numpy as np

from benchmarks import cases
from benchmarks.common import imagenet_model
from edgecc.artifact import Artifact
from edgecc.data.seeded import seeded_samples
from edgecc.graph.load import load_source
from edgecc.graph.reference import Reference
from edgecc_targets.tflite import partitions


def relative_error(model, compiled):
    """The largest difference from onnxruntime, over the output's range."""
    feed = seeded_samples(compiled.report.source.inputs, 1)[0]
    expected, actual = Reference(load_source(model).original).run(feed), Artifact(compiled.folder).run_feed(feed)
    return max(np.abs(actual[name] - values).max() / np.ptp(values) for name, values in expected.items())


def exact(model_name, speedup, name):
    model = imagenet_model(model_name)
    options = ("--target", "host", "--precision", "fp32", "--passes", "none")
    options += ("--budget", cases.budget_for(model, speedup))
    compiled = cases.compile_case(name, model, *options)
    report = compiled.report
    return (
        compiled.exit_code,
        cases.beside_onnxruntime(model, compiled),
        f"{relative_error(model, compiled):.0e}",
        partitions(compiled.artifact).delegated,
        f"{report.source.footprint.size_bytes / 1e6:.0f} to {report.footprint.size_bytes / 1e6:.0f}",
        " ".join(change.what.removeprefix("winograd-") for change in report.changes),
        compiled.effort,
    )


SPEEDUPS = {"resnet18": 1.35, "vgg16": 1.9}
CASES = {f"{model}-exact": partial(exact, model, speedup) for model, speedup in SPEEDUPS.items()}

if __name__ == "__main__":
    cases.run_cases(
        __doc__, ["Exit", "Beside onnxruntime", "Error", "Partitions", "File, MB", "Tiles", "Compiling"], CASES
    )
