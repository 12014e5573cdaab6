"""edgecc's artifacts beside the best other route at the same precision.

    python -m benchmarks.speed build [MODEL ...]    # compiles edgecc's artifacts and the rivals' files
    python -m benchmarks.speed score [MODEL ...]    # counts each classifier's drop, once, on the test photos
    python -m benchmarks.speed time [MODEL ...]     # on an idle machine, with the rivals taking turns

`tvm-int8` is `--backend tvm --precision int8 --passes none` at the default floor. The rivals are onnxruntime, on the
source or on the quickest file of its own quantizers, and LiteRT, on a plain `.tflite` that is quantized with no floor.

EDGECC_HOST_CORE=x86-64-v3 holds the tvm routes to AVX2, and ONEDNN_MAX_CPU_ISA=AVX2 holds OpenVINO. The others have no
such setting.
"""

import argparse
import json
import os
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edgecc.backend import load_backend
from edgecc.commands.artifact import Artifact
from edgecc.data.load import load_samples
from edgecc.data.seeded import seeded_samples
from edgecc.graph.load import load_source
from edgecc.graph.ports import ports_of
from edgecc.graph.reference import Reference
from edgecc.transport.timing import time_interleaved
from edgecc_targets.tflite.stems import FOLD
from tests.support.shared import CACHE

from . import cases, rivals, workloads
from .common import IMAGENET, TEST_PHOTOS, points_lost, print_header, print_row
from .defaults import shape_options

FLOAT, INT8 = (("--precision", precision, "--passes", "none") for precision in ("fp32", "int8"))
TVM = ("--target", "host", "--backend", "tvm")
FEWEST_SAMPLES, SAMPLES = 60, 300
CONVOLUTIONAL = {*IMAGENET, "yolov5n"} - {"convnext", "deit"}
ROUTES = ("tvm-int8", "litert-int8", "onnxruntime-int8", "ncnn-int8", "tvm-fp32", "litert-fp32")


def folder_of(name, route):
    core = os.environ.get("EDGECC_HOST_CORE") if route.startswith("tvm") else None
    return CACHE / "out" / "-".join(filter(None, ("speed", name, route, core)))


def compiled(name, route, count, *options):
    model, shapes = workloads.model_of(name)
    with tempfile.TemporaryDirectory() as folder:
        given = workloads.options_for(name, count, Path(folder)) if count else [model, *shape_options(shapes)]
        return cases.compile_case(folder_of(name, route).name, *given, *options)


def plain_tflite(name, route):
    """Without a folded stem, which no other converter writes."""
    unlimited = ("--target", "host", "--max-drop", 1e6, "--effort", "quick", "--trust-data")
    made = compiled(name, route, FEWEST_SAMPLES, *unlimited, *INT8)
    plan = json.loads((made.folder / "plan.json").read_text())
    if (choices := [each for each in plan["choices"] if each["what"] != FOLD]) == plan["choices"]:
        return made
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "plan.json").write_text(json.dumps(plan | {"choices": choices}))
        return compiled(name, route, FEWEST_SAMPLES, *unlimited, "--plan", path)


def build(name, route, count):
    model, shapes = workloads.model_of(name)
    folder_of(name, route).parent.mkdir(exist_ok=True)
    if route in ("onnxruntime-int8", "ncnn-int8"):
        source = load_source(model, shapes).model
        ports = ports_of(source.graph.inputs)
        if route == "onnxruntime-int8":
            feeds, is_dense = list(seeded_samples(ports, 2)), name not in CONVOLUTIONAL
            # Its quantizer takes only float32 and recent opsets, so the others go to it normalised.
            proto = ir.to_proto(ir.load(model) if name in (*IMAGENET, *workloads.TRANSFORMERS) else source)
            rivals.quantize_for_onnxruntime(proto, feeds, folder_of(name, route), dynamic=is_dense)
        elif name in IMAGENET and name in CONVOLUTIONAL and find_spec("pnnx"):
            rivals.write_ncnn_graph(model, ports[0].shape, folder_of(name, route))
        return
    made = {
        "tvm-int8": partial(compiled, name, route, count, *TVM, *INT8),
        "litert-int8": partial(plain_tflite, name, route),
        "tvm-fp32": partial(compiled, name, route, 0, *TVM, *FLOAT),
        "litert-fp32": partial(compiled, name, route, 0, "--target", "pixel7", *FLOAT),
    }[route]()
    done = cases.what_was_done(made.report)
    print_row(name, route, f"exit {made.exit_code}", cases.with_error(made.report.accuracy), done, made.effort)


def score(name, route):
    model, _ = workloads.model_of(name)
    artifact, kept = Artifact(folder_of(name, route)), CACHE / f"{model.stem}.test-answers.npy"
    photos = load_samples(TEST_PHOTOS, artifact.report.source.inputs, workloads.CLASSIFIERS[name])

    def answers(run):
        return np.array([scores.argmax() for feed in photos for scores in run(feed).values()])

    if not kept.exists():
        np.save(kept, answers(Reference(ir.load(model), optimise=True).run))
    print_row(name, route, points_lost(np.load(kept) == photos.labels, answers(artifact.run_feed) == photos.labels))


def jobs_of(name, precision, threads):
    """How to start each route that has been built, by its runtime. onnxruntime may have several files."""
    model, shapes = workloads.model_of(name)
    feed = seeded_samples(ports_of(load_source(model, shapes).model.graph.inputs), 1)[0]

    def own(folder):
        artifact = Artifact(folder)
        runner = load_backend(artifact.report.backend).load(artifact.path, threads)
        runner.run(artifact.adapter.to_artifact(feed))
        return runner.invoke

    folders = {runtime: folder_of(name, f"{runtime}-{precision}") for runtime in ("tvm", "litert", "onnxruntime")}
    files = [model]
    if precision == "int8":
        files = [path for path in folders["onnxruntime"].glob("*.onnx") if path.stem != "float"]
        if (qdq := folders["onnxruntime"] / "QDQ.onnx").exists() and find_spec("openvino"):
            yield "openvino", partial(rivals.openvino_job, qdq, feed, threads)
        if (graph := folder_of(name, "ncnn-int8")).exists():
            yield "ncnn", partial(rivals.ncnn_job, graph, feed, threads)
    yield from (("onnxruntime", partial(rivals.onnxruntime_job, path, feed, threads)) for path in files)
    yield from ((key, partial(own, path)) for key, path in folders.items() if (path / "report.json").exists())


def timed(name, precision, threads, seconds, without):
    """Milliseconds, by runtime. With several threads each runs alone, because its idle threads spin."""
    runtimes, jobs, timings = [], [], []
    for runtime, start in jobs_of(name, precision, threads):
        if runtime in without:
            continue
        try:
            (job := start())()
        except Exception as error:
            if runtime in ("tvm", "litert"):
                raise
            print(f"{name}: {runtime} cannot run one of its files: {str(error)[:100]}")
            continue
        runtimes.append(runtime)
        if threads > 1:
            timings += time_interleaved([job], threads, seconds)
        else:
            jobs.append(job)
    times = zip(runtimes, timings or time_interleaved(jobs, seconds=seconds), strict=True)
    return {runtime: each.median_ms for runtime, each in sorted(times, key=lambda pair: -pair[1].median_ms)}


def print_times(names, precision, threads, seconds, without):
    columns = ["onnxruntime", "litert", "tvm", *(("openvino", "ncnn") if precision == "int8" else ())]
    print_header("Model", *(f"{each}, ms" for each in columns), "tvm over the quicker of the first two")
    for name in names:
        ms = timed(name, precision, threads, seconds, without)
        rival = min(ms.get(each, np.inf) for each in columns[:2])
        cells = (f"{ms[each]:.3g}" if each in ms else "" for each in columns)
        print_row(name, *cells, f"{rival / ms['tvm']:.2f}x" if "tvm" in ms else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["build", "score", "time"])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of: {', '.join(workloads.NAMES)}")
    parser.add_argument("--routes", nargs="+", choices=ROUTES, help="by default, those in INT8")
    parser.add_argument("--samples", type=int, default=SAMPLES)
    parser.add_argument("--precision", choices=["int8", "fp32"], default="int8", help="of the routes to time")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1.0, help="to time each route for")
    parser.add_argument("--without", nargs="+", default=(), choices=["openvino", "ncnn"], help="if one crashes")
    given = parser.parse_args()
    if given.step == "time":
        print_times(given.models or workloads.NAMES, given.precision, given.threads, given.seconds, given.without)
    elif given.step == "score":
        for name in given.models or workloads.CLASSIFIERS:
            for route in given.routes or ROUTES[:1]:
                score(name, route)
    else:
        for name in given.models or workloads.NAMES:
            for route in given.routes or ROUTES[:4]:
                build(name, route, given.samples)


if __name__ == "__main__":
    main()
