"""Float conversion (`--precision fp32 --passes none`): error beside onnxruntime, and time beside onnx2tf's file.

onnx2tf makes inputs and outputs channels-last, so `--channels-last` is timed as well as the source's own interface.
The error is the largest difference over the range of the output, in the worst output, on seeded inputs.
"""

import csv
from functools import partial

import numpy as np

import edgecc
from benchmarks import cases, peers, transformers
from benchmarks.common import CORPUS, imagenet_model
from edgecc.data.seeded import seeded_samples
from edgecc.graph.load import load_source
from edgecc.graph.reference import Reference
from edgecc.kernels.lower import lower
from edgecc.kernels.ops import Op
from edgecc_targets.tflite import partitions

FLOAT = ("--target", "host", "--precision", "fp32", "--passes", "none")


def relative_error(source, compiled):
    reference, worst = Reference(source.original), 0.0
    for feed in seeded_samples(compiled.report.source.inputs, 2, seed=99):
        actual = edgecc.run(compiled.folder, feed)
        for name, expected in reference.run(feed).items():
            expected = expected.astype(np.float64)
            span = np.ptp(expected) or np.abs(expected).max() or 1.0
            worst = max(worst, np.abs(actual[name] - expected).max() / span)
    return worst


def peer_job(model, shapes):
    """None where onnx2tf gives no file, or one that does not run."""
    try:
        job = (path := peers.float_file(model, shapes)) and cases.litert_job(path)
        return job and (job(), job)[1]
    except (RuntimeError, edgecc.EdgeccError):
        return None


def convert(find_model, shapes, name):
    model = find_model()
    sizes = [f"--input-shape={key}:{'x'.join(map(str, shape))}" for key, shape in shapes.items() if shape]
    compiled = cases.compile_case(f"{name}-fp32", model, *FLOAT, *sizes)
    has_images = any(len(port.shape) == 4 for port in (*compiled.report.inputs, *compiled.report.outputs))
    is_first = has_images and compiled.report.inputs[0].shape[1] <= 4 and len(compiled.report.inputs[0].shape) == 4
    last = cases.compile_case(f"{name}-last", model, *FLOAT, *sizes, "--channels-last") if is_first else compiled
    source = load_source(model, {key: shape for key, shape in shapes.items() if shape})
    transposes = sum(kernel.op is Op.TRANSPOSE for kernel in lower(source.model).kernels)
    jobs = [cases.litert_job(compiled.artifact), cases.litert_job(last.artifact), peer_job(model, shapes)]
    own_ms, last_ms, *peer_ms = cases.times_ms(*filter(None, jobs), seconds=1.5)
    peer = f"{peer_ms[0]:.3g} ({peer_ms[0] / last_ms:.2f}x)" if peer_ms else "fails"
    error = f"{relative_error(source, compiled):.0e}"
    return error, partitions(compiled.artifact)[0], transposes, f"{own_ms:.3g}", f"{last_ms:.3g}", peer


def corpus_cases():
    with (CORPUS / "models.csv").open() as table:
        for row in csv.DictReader(table):
            stated = (each.rpartition(":") for each in row["input_shapes"].split())
            shapes = {name: tuple(map(int, filter(None, shape.split("x")))) for name, _, shape in stated}
            yield row["file"].removesuffix(".onnx"), partial(convert, partial(CORPUS.joinpath, row["file"]), shapes)


CASES = {
    **{
        name: partial(convert, partial(imagenet_model, name), {})
        for name in ("resnet18", "resnet50", "mobilenetv2", "mobilenetv3")
    },
    **dict(corpus_cases()),
    "vit": partial(convert, transformers.vit, {}),
    "minilm": partial(convert, transformers.minilm, transformers.MINILM_SHAPES),
}

if __name__ == "__main__":
    titles = ["Error", "XNNPACK partitions", "Transposes", "ms", "Channels-last, ms", "onnx2tf, ms"]
    cases.run_cases(__doc__, titles, CASES)
