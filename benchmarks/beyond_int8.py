"""What compression gains over plain INT8 in LiteRT, from the 1000 unlabelled fit photos.

    python -m benchmarks.beyond_int8 build [CASE ...] [-- more options for edgecc compile]
    python -m benchmarks.beyond_int8 score [CASE ...]    # once, on the test photos
    python -m benchmarks.beyond_int8 time [CASE ...]     # on an idle machine

Plain INT8 is the `litert-int8` route of `benchmarks.speed`, which keeps to no floor. A case's budget is that file's
time over the gain in its name, and a little more. A case that names no gain has no limit, and keeps to its floor.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from scipy.special import log_softmax

import edgecc
from edgecc.backend import load_backend
from edgecc.commands.artifact import Artifact
from edgecc.data.load import load_samples
from edgecc.graph.reference import Reference
from tests.support.shared import CACHE

from . import cases, speed, workloads
from .common import TEST_PHOTOS, points_lost, print_header, print_row

PHOTOS = 1000
# The floor must not stop a case that is to show what its speed costs.
LOOSE_FLOOR = ("--max-drop", 50)
# A budget binds the slow end of a timing, and keeps a margin besides. The gains are between medians.
HEADROOM = 1.06


class Case(NamedTuple):
    model: str
    gain: float | None
    backend: str = "tflite"
    floor: float = 1
    """For a case with no gain to reach."""


CASES = {
    "resnet18": Case("resnet18", None),
    "resnet18-1.6x": Case("resnet18", 1.6),
    "resnet18-2x": Case("resnet18", 2),
    "resnet18-tvm-2.6x": Case("resnet18", 2.6, "tvm"),
    "resnet50-tvm-2x": Case("resnet50", 2, "tvm"),
    "mobilenetv3-1.3x": Case("mobilenetv3", 1.3),
    "mobilenetv2-1.3x": Case("mobilenetv2", 1.3),
    "vit-1.5x": Case("vit", 1.5),
    "yolov5n": Case("yolov5n", None, floor=5),
    "efficientnet-1.3x": Case("efficientnet", 1.3),
    "convnext-1.3x": Case("convnext", 1.3),
    "deit-1.3x": Case("deit", 1.3),
}


def artifact_of(name):
    """A missed case leaves its nearest attempt."""
    folders = (CACHE / "out" / f"beyond-{name}{suffix}" for suffix in ("", ".missed"))
    return Artifact(max((each for each in folders if each.exists()), key=lambda each: each.stat().st_mtime))


def job_of(artifact):
    return load_backend(artifact.report.backend).load(artifact.path).invoke


def plain_int8(model):
    if not (folder := speed.folder_of(model, "litert-int8")).exists():
        speed.build(model, "litert-int8", speed.FEWEST_SAMPLES)
    return job_of(Artifact(folder))


def build(name, options):
    case = CASES[name]
    limits = ("--max-drop", case.floor)
    if case.gain:
        limits = ("--budget", f"{cases.times_ms(plain_int8(case.model))[0] * HEADROOM / case.gain:.4f}ms", *LOOSE_FLOOR)
    with tempfile.TemporaryDirectory() as folder:
        given = workloads.options_for(case.model, PHOTOS, Path(folder))
        made = cases.compile_case(
            f"beyond-{name}", *given, "--target", "host", "--backend", case.backend, *limits, *options
        )
    return made.exit_code, cases.with_error(made.report.accuracy), cases.what_was_done(made.report), made.effort


def score(name, _):
    model, artifact = CASES[name].model, artifact_of(name)
    if model not in workloads.CLASSIFIERS:
        metric = artifact.report.accuracy.metric
        lost = edgecc.evaluate(artifact.path.parent, TEST_PHOTOS, preprocess="yolo", metric=metric).accuracy
        return f"{cases.with_error(lost)}% of boxes", ""
    return on_test_photos(workloads.model_of(model)[0], artifact, workloads.CLASSIFIERS[model])


def on_test_photos(source, artifact, preprocess):
    """The top-1 drop and the KL divergence from the source, each with its standard error."""
    photos = load_samples(TEST_PHOTOS, artifact.report.source.inputs, preprocess)

    def logs(run):
        return log_softmax([scores.ravel() for feed in photos for scores in run(feed).values()], axis=1)

    if not (kept := CACHE / f"{source.stem}.test-scores.npy").exists():
        np.save(kept, logs(Reference(ir.load(source), optimise=True).run))
    before, after = np.load(kept), logs(artifact.run_feed)
    divergences = (np.exp(before) * (before - after)).sum(axis=1)
    lost = points_lost(*(each.argmax(axis=1) == photos.labels for each in (before, after)))
    return lost, f"{divergences.mean():.3f} ± {divergences.std() / np.sqrt(len(divergences)):.3f}"


def timed(name, _):
    return (cases.speedup(*cases.times_ms(plain_int8(CASES[name].model), job_of(artifact_of(name)))),)


STEPS = {
    "build": (build, "Exit", "Reported drop", "Done", "Compiling"),
    "score": (score, "Drop", "KL"),
    "time": (timed, "Over plain INT8"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=STEPS)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(CASES)}")
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    given = parser.parse_args(sys.argv[1:end])
    step, *titles = STEPS[given.step]
    print_header("Case", *titles)
    for name in given.cases or CASES:
        print_row(name, *step(name, sys.argv[end + 1 :]))


if __name__ == "__main__":
    main()
