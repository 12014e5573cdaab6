"""Running the command line in this process, on a tiny classifier."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from PIL import Image

from edgecc.cli import main
from edgecc.graph.reference import Reference
from tests.support.graphs import parsed

SIDE = 16


@dataclass(frozen=True)
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def edgecc(*arguments):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        code = main([str(each) for each in arguments])
    return Result(code, out.getvalue(), err.getvalue())


def compile_for_phone(model, folder, *options):
    return edgecc("compile", model, "--target", "pixel7", "-o", folder, *options)


def assert_refused(result, *words):
    assert (result.code, result.out) == (2, ""), result.err
    assert "error: " in result.err
    assert "Traceback" not in result.err
    for word in words:
        assert word in result.err


def save_model(path, onnx_text, **initializers):
    ir.save(parsed(onnx_text, **initializers), path)
    return path


def save_classifier(path, shape=f"batch,3,{SIDE},{SIDE}"):
    """Its answer is the photo's strongest colour: red, green or blue."""
    text = f"""g (float[{shape}] image) => (float[?,3] scores) {{
        c = Conv<pads=[1,1,1,1]>(image, w)  r = Relu(c)  p = GlobalAveragePool(r)  f = Flatten(p)
        logits = MatMul(f, m)  scores = Softmax(logits) }}"""
    colours = np.tile(np.eye(3), (4, 1))
    noise = np.random.default_rng(0).normal(0, 0.01, (12, 3, 3, 3))
    return save_model(path, text, w=colours[..., None, None] / 9 + noise, m=colours)


def coloured_pixels(count, seed=0):
    labels = np.arange(count) % 3
    pixels = np.random.default_rng(seed).integers(0, 128, (count, SIDE, SIDE, 3)) + 127 * np.eye(3)[labels, None, None]
    return pixels.astype(np.uint8), labels


def coloured_arrays(count, seed=0):
    pixels, labels = coloured_pixels(count, seed)
    return (pixels.transpose(0, 3, 1, 2) / 255).astype(np.float32), labels


def save_photos(folder, count):
    """In one sub-folder for each colour."""
    for index, (pixels, label) in enumerate(zip(*coloured_pixels(count), strict=True)):
        path = folder / ("red", "green", "blue")[label] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return folder


def source_outputs(model, **inputs):
    return Reference(ir.load(model)).run(inputs)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes() for path in folder.rglob("*")}
