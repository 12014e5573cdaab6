"""Each structural pass alone, all together, and all planned by MACs in place of the cost model.

Every case is float, at quick effort, for the same measured budget on this machine. Winograd is on offer throughout,
except to the planner that counts MACs, which cannot see it. Damage is the KL divergence on the audit photos.
"""

import argparse
import math
import time
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.special import log_softmax

import edgecc
from edgecc.commands.artifact import Artifact
from edgecc.cost.memory import macs_of
from edgecc.cost.model import CostModel
from edgecc.data.load import load_samples
from edgecc.data.split import split
from edgecc.graph.load import load_source
from edgecc.graph.reference import Reference
from tests.support.shared import CACHE, EXAMPLES

from . import cases
from .common import FIT_PHOTOS, imagenet_model, print_header, print_row

PASSES = ("cp", "separable", "spatial", "tucker", "svd", "fire", "transfer", "prune", "depth", "resolution")


def divergence(report, data, preprocess):
    artifact, source = Artifact(Path(report.folder)), Reference(load_source(report.source.path).original)
    each = []
    for feed in split(load_samples(data, report.source.inputs, preprocess)).audit:
        wanted, got = (log_softmax(*outputs.values()) for outputs in (source.run(feed), artifact.run_feed(feed)))
        each.append(np.sum(np.exp(wanted) * (wanted - got)))
    return f"{np.mean(each):.3f} ± {np.std(each) / math.sqrt(len(each)):.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["all", "macs", *PASSES])
    parser.add_argument("--model", default="resnet18", help="an ImageNet model, or `example`")
    parser.add_argument("--speedup", type=float, default=1.7, help="over onnxruntime")
    arguments = parser.parse_args()
    if arguments.model == "example":
        model, data, preprocess = EXAMPLES / "fashion.onnx", EXAMPLES / "fashion.npz", None
    else:
        model, data, preprocess = imagenet_model(arguments.model), FIT_PHOTOS, "imagenet"
    options = {"data": data, "preprocess": preprocess, "precision": "fp32", "effort": "quick", "max_drop": 100}
    options |= {"budget": cases.budget_for(model, arguments.speedup), "output": CACHE / "out" / "ablation"}
    by_macs = mock.patch.object(CostModel, "kernel_ms", lambda _, kernel: macs_of(kernel) * 1e-8)

    print_header("Passes", "Verdict", "Speed-up", "MACs left", "KL", "Estimated drop", "Done", "CPU s")
    for name in arguments.cases:
        began = time.process_time()
        with by_macs if name == "macs" else nullcontext():
            report = edgecc.compile(model, "host", **options, **({"passes": name} if name in PASSES else {}))
        seconds = time.process_time() - began
        ours = cases.litert_job(Path(report.folder, report.artifact))
        theirs_ms, ours_ms = cases.times_ms(cases.onnxruntime_job(model), ours, seconds=1)
        macs = report.footprint.macs / report.source.footprint.macs
        quality = divergence(report, data, preprocess), cases.with_error(report.accuracy)
        figures = f"{theirs_ms / ours_ms:.2f}x", f"{macs:.0%}", *quality
        print_row(name, report.verdict, *figures, cases.what_was_done(report), f"{seconds:.0f}")


if __name__ == "__main__":
    main()
