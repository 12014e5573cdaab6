"""Static INT8 with no compression: what it loses on the test photos, and its time beside the peer's file."""

from functools import partial

from edgecc_targets.tflite import partitions

from . import cases, peers
from .common import CORPUS, FIT_PHOTOS, imagenet_model

INT8 = ("--target", "host", "--precision", "int8", "--passes", "none")


def row(compiled, accuracy, speed):
    share = compiled.report.footprint.size_bytes / compiled.report.source.footprint.size_bytes
    counted = partitions(compiled.artifact)[0]
    return compiled.exit_code, cases.with_error(accuracy), counted, f"{share:.2f}", speed, compiled.effort


def classifier(name):
    model = imagenet_model(name)
    compiled = cases.compile_case(f"{name}-int8", model, *INT8, "--max-drop", 5, *cases.IMAGENET_DATA)
    speed = f"{compiled.report.latency.ms:.3g} ms"
    # The peer's quantizer crashes on the padding before a ResNet's max pool.
    if not name.startswith("resnet"):
        ours, theirs = cases.times_ms(cases.litert_job(compiled.artifact), cases.litert_job(peers.int8_file(model)))
        speed = f"{ours:.3g} ms; the peer {theirs:.3g} ms ({theirs / ours:.2f}x)"
    return row(compiled, cases.on_test_photos(compiled), speed)


def detector(options, name):
    data = ("--data", FIT_PHOTOS, "--preprocess", "yolox")
    compiled = cases.compile_case(f"{name}-int8", CORPUS / "yolox_nano.onnx", *INT8, *data, *options)
    speed = f"{compiled.report.latency.ms:.3g} ms; float {compiled.report.source.latency.ms:.3g} ms"
    return row(compiled, cases.on_test_photos(compiled, "yolox", "boxes:yolox"), speed)


CASES = {
    **dict.fromkeys(("resnet18", "resnet50", "mobilenetv2", "mobilenetv3", "efficientnet"), classifier),
    "yolox": partial(detector, ()),
}

if __name__ == "__main__":
    cases.run_cases(__doc__, ["Exit", "Drop", "XNNPACK partitions", "Size over float", "Time", "Compiling"], CASES)
