"""The compression engine on real models, with the unlabeled fit photos, scored once on the test photos.

Budgets are onnxruntime's float time over the speed-up that is wanted. Where this machine has fast INT8, the planner may
meet a budget with that alone, so cases that end in `-fp32` forbid it, and show what the structural passes do.
"""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from edgecc.commands.artifact import Artifact
from edgecc.data.load import load_samples
from edgecc.data.seeded import seeded_samples
from edgecc.graph.load import load_source
from edgecc.graph.reference import Reference
from tests.support import runtimes

from . import cases, transformers
from .beyond_int8 import on_test_photos
from .common import CORPUS, FIT_PHOTOS, TEST_PHOTOS, imagenet_model

FP32 = ("--precision", "fp32")
PSNR_PHOTOS = 200


def top1(compiled, preprocess):
    drop, divergence = on_test_photos(Path(compiled.report.source.path), Artifact(compiled.folder), preprocess)
    return f"top-1 drop {drop}, KL {divergence}"


def points(metric, compiled, preprocess):
    return f"{metric} drop {cases.with_error(cases.on_test_photos(compiled, preprocess, metric))}"


def psnr(compiled, preprocess):
    """From the source's output, for a peak of 1."""
    artifact, source = Artifact(compiled.folder), Reference(load_source(compiled.report.source.path).original)
    photos = load_samples(TEST_PHOTOS, compiled.report.source.inputs, preprocess).take(PSNR_PHOTOS)
    pairs = (zip(source.run(feed).values(), artifact.run_feed(feed).values(), strict=True) for feed in photos)
    decibels = [-10 * np.log10(np.mean(np.square(wanted - got))) for pair in pairs for wanted, got in pair]
    return f"{np.mean(decibels):.1f} ± {np.std(decibels) / np.sqrt(len(decibels)):.1f} dB"


def row(compiled, speed, quality):
    report = compiled.report
    own = f"{report.accuracy.drop:.1f}"
    parameters = f"{report.compression_rate:.1f}x"
    return compiled.exit_code, speed, quality, own, parameters, cases.what_was_done(report), compiled.effort


def on_host(find_model, speedup, name, *, options=(), preprocess="imagenet", score=top1):
    model = find_model()
    limits = ("--budget", cases.budget_for(model, speedup), "--max-drop", 10) if speedup else ()
    data = ("--data", FIT_PHOTOS, "--preprocess", preprocess)
    compiled = cases.compile_case(name, model, "--target", "host", *limits, *data, *options)
    return row(compiled, cases.beside_onnxruntime(model, compiled), score(compiled, preprocess))


def half_of_int8(name):
    """For the Pixel 7. The instructions are counted under emulation, and are not times."""
    model, options = imagenet_model("resnet18"), ("--target", "pixel7", "--precision", "int8", "--max-drop", 10)
    plain = cases.compile_case(f"{name}-plain", model, *options, *cases.IMAGENET_DATA, "--passes", "none")
    budget = f"{plain.report.latency.high_ms / 2:.4f}ms"
    compiled = cases.compile_case(name, model, *options, *cases.IMAGENET_DATA, "--budget", budget)
    feed = seeded_samples(plain.report.inputs, 1)[0]
    before, after = (runtimes.arm_instructions(each.artifact, feed) for each in (plain, compiled))
    predicted = plain.report.latency.ms / compiled.report.latency.ms
    speed = f"{predicted:.2f}x plain INT8, predicted; {before / after:.2f}x fewer Arm instructions"
    return row(compiled, speed, top1(compiled, "imagenet"))


def large_input(name):
    """A text detector at 512 x 1024 on 300 photos, in float so that the structural passes must run."""
    model, shape = CORPUS / "ppocr_v4_det.onnx", (1, 3, 512, 1024)
    budget_ms = cases.times_ms(cases.onnxruntime_job(model, {"x": shape}))[0] / 2
    with tempfile.TemporaryDirectory() as photos:
        for photo in sorted(FIT_PHOTOS.iterdir())[:300]:
            shutil.copy(photo, Path(photos))
        data = ("--data", photos, "--preprocess", "imagenet stretch", "--input-shape", "x:1x3x512x1024")
        limits = ("--budget", f"{budget_ms:.3f}ms", "--max-drop", 100)
        compiled = cases.compile_case(name, model, "--target", "host", *FP32, *data, *limits)
    return row(compiled, f"{compiled.report.speedup_rate:.2f}x its float artifact", "")


def imagenet(name, speedup, *options):
    return partial(on_host, partial(imagenet_model, name), speedup, options=options)


def corpus(file, speedup, preprocess, score, *options):
    find_model = partial(CORPUS.joinpath, file)
    return partial(on_host, find_model, speedup, options=options, preprocess=preprocess, score=score)


def scored_by(metric):
    return partial(points, metric), "--metric", metric


CASES = {
    "resnet18-2x": imagenet("resnet18", 2),
    "resnet18-2x-fp32": imagenet("resnet18", 2, *FP32),
    "resnet18-2.5x": imagenet("resnet18", 2.5),
    "resnet18-2.5x-fp32": imagenet("resnet18", 2.5, *FP32),
    "resnet18-fastest": imagenet("resnet18", None),
    "resnet50-1.5x": imagenet("resnet50", 1.5),
    "resnet50-2x": imagenet("resnet50", 2),
    "resnet50-2x-fp32": imagenet("resnet50", 2, *FP32),
    "vgg16-4.1x": imagenet("vgg16", 4.1, "--precision", "int8", "--size", "25MB"),
    "mobilenetv2-1.2x": imagenet("mobilenetv2", 1.2),
    "vit-1.3x": partial(on_host, transformers.vit, 1.3, preprocess="imagenet mean=0.5 std=0.5"),
    "resnet18-pixel7": half_of_int8,
    "yolox-1.2x": corpus("yolox_nano.onnx", 1.2, "yolox", *scored_by("boxes:yolox")),
    "deeplab-1.2x": corpus("deeplab_v3.onnx", 1.2, "stretch scale=1/255 mean=0.5 std=0.5", *scored_by("masks")),
    "super-resolution-2x": corpus("super_resolution.onnx", 2, "crop scale=1/255", psnr),
    "large-input": large_input,
}

if __name__ == "__main__":
    titles = ["Exit", "Speed-up", "On the test photos", "Reported drop", "Fewer parameters", "Done", "Compiling"]
    cases.run_cases(__doc__, titles, CASES)
