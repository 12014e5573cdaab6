"""edgecc's own speed: the CPU time and peak memory of each command, in a process of its own, on one thread.

Every case starts with an empty cache. Only the second-budget cases keep results in it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from PIL import Image

from tests.support.shared import EXAMPLES

from . import peers
from .common import FIT_PHOTOS, imagenet_model, print_header, print_row

COMMANDS = ("compile", "inspect", "run", "eval", "profile", "distill", "unpack", "devices", "characterize")
FASHION, FASHION_DATA = EXAMPLES / "fashion.onnx", EXAMPLES / "fashion.npz"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
CHANNELS = 32
# A process's peak memory starts at its parent's, so a small one starts each command.
LAUNCHER = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:], stdout=sys.stderr)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
sys.exit(code)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, {self.megabytes:.0f} MB"


Rows = Iterator[tuple[object, ...]]


def measured(*command: object, environ: Mapping[str, str] | None = None) -> Cost:
    environ = os.environ | ONE_THREAD | dict(environ or {})
    done = subprocess.run([sys.executable, "-c", LAUNCHER, *map(str, command)], capture_output=True, env=environ)
    if done.returncode:
        raise SystemExit(f"{command} exited {done.returncode}:\n{done.stderr.decode()}")
    return Cost(*map(float, done.stdout.split()))


def by_command(*arguments: object, **options: object) -> Cost:
    flags = (f"--{name.replace('_', '-')}={value}" for name, value in options.items())
    return measured(sys.executable, "-m", "edgecc", *arguments, *flags)


def by_api(function: str, *arguments: object, **options: object) -> Cost:
    listed = [repr(str(each)) for each in arguments]
    listed += [f"{name}={str(value) if isinstance(value, Path) else value!r}" for name, value in options.items()]
    return measured(sys.executable, "-c", f"import edgecc; edgecc.{function}({', '.join(listed)})")


def compared(title: str, first: Cost, second: Cost) -> tuple[object, ...]:
    return title, first, second, f"{second.seconds / first.seconds:.2f}"


def residual_chain(path: Path, nodes: int, side: int = 16) -> Path:
    """A classifier of about this many nodes, with seeded weights."""
    rng, blocks = np.random.default_rng(0), nodes // 4
    shapes = {"stem": (CHANNELS, 3, 4, 4), "head": (10, CHANNELS)}
    lines = ["x0 = Conv<strides=[4,4]>(x, stem)"]
    for n in range(blocks):
        shapes |= {f"a{n}": (CHANNELS, CHANNELS, 3, 3), f"b{n}": (CHANNELS, CHANNELS, 1, 1)}
        lines += [f"c{n} = Conv<pads=[1,1,1,1]>(x{n}, a{n}) r{n} = Relu(c{n})"]
        lines += [f"d{n} = Conv(r{n}, b{n}) x{n + 1} = Add(x{n}, d{n})"]
    lines += [f"p = GlobalAveragePool(x{blocks}) f = Flatten(p) y = Gemm<transB=1>(f, head)"]
    header = f'<ir_version: 10, opset_import: ["": 21]> g (float[1,3,{side},{side}] x) => (float[1,10] y)'
    model = onnx.parser.parse_model(f"{header} {{ {' '.join(lines)} }}")
    for name, shape in shapes.items():
        fan_in = np.prod(shape[1:]) * (blocks if name.startswith("b") else 1)
        weight = (rng.standard_normal(shape) / np.sqrt(fan_in)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, path)
    return path


def seeded_arrays(path: Path, count: int, side: int = 16) -> Path:
    rng = np.random.default_rng(0)
    samples = rng.random((count, 3, side, side), np.float32)
    samples += rng.standard_normal((count, 3, 1, 1), np.float32)
    np.save(path, samples)
    return path


def distinct_photos(folder: Path, count: int) -> Path:
    """The fit photos, then each again with more and more cut off its left edge."""
    folder.mkdir()
    photos = sorted(FIT_PHOTOS.glob("*.jpg"))
    for index in range(count):
        cut, which = divmod(index, len(photos))
        with Image.open(photos[which]) as photo:
            photo.crop((cut, 0, *photo.size)).save(folder / f"{index}.jpg")
    return folder


def help_texts(work: Path) -> Rows:
    for command in ((), *zip(COMMANDS)):
        yield " ".join(["edgecc", *command, "--help"]), min(by_command(*command, "--help") for _ in range(3))


def commands(model: Path, data: Path, how: Mapping[str, str], work: Path) -> Rows:
    def both(command: str, *arguments: object, function: str = "", writes: str = "", **options: object) -> Rows:
        cli, api = ({"output": work / f"{way}-{writes}"} if writes else {} for way in ("cli", "api"))
        yield (
            command,
            by_command(command, *arguments, **options, **cli),
            by_api(function or command, *arguments, **options, **api),
        )

    folder, sample = work / "cli-folder", work / "sample.npy"
    yield from both("inspect", model, target="pixel7")
    yield from both("compile", model, target="pixel7", writes="folder")
    sizes = onnx.load(model).graph.input[0].type.tensor_type.shape.dim
    np.save(sample, np.zeros([size.dim_value or 1 for size in sizes], np.float32))
    call = f"import edgecc, numpy; edgecc.run({str(folder)!r}, numpy.load({str(sample)!r}))"
    yield "run", by_command("run", folder, input=sample, output=work / "out.npz"), measured(sys.executable, "-c", call)
    yield from both("eval", folder, function="evaluate", data=data, **how)
    yield from both("profile", folder)


def small_commands(work: Path) -> Rows:
    yield from commands(FASHION, FASHION_DATA, {}, work)
    yield "devices", "", by_api("devices")  # The command also waits for adb.
    by_command("compile", FASHION, target="pixel7", download_size="1MB", output=work / "packed")
    package = work / "packed" / "model.eccz"
    yield "unpack", by_command("unpack", package, output=work / "a"), by_api("unpack", package, work / "b")
    spell = partial(dict, data=FASHION_DATA, epochs=1)
    yield (
        "distill",
        by_command("distill", FASHION, FASHION, **spell(output=work / "a.onnx")),
        by_api("distill", FASHION, FASHION, **spell(output=work / "b.onnx")),
    )


def large_commands(work: Path) -> Rows:
    return commands(imagenet_model("resnet18"), distinct_photos(work / "photos", 50), {"preprocess": "imagenet"}, work)


def characterize(work: Path) -> Rows:
    cli = by_command("characterize", device="local", output=work / "a.toml")
    yield "characterize", cli, by_api("characterize", "local", work / "b.toml")


def conversion(work: Path) -> Rows:
    model, programs = imagenet_model("resnet18"), peers.environment("onnx2tf==2.6.9", "python3.12")
    copy = shutil.copyfile(model, work / "copy.onnx")  # It overwrites its input.
    command = programs / "onnx2tf", "-i", copy, "-o", work / "peer", "-tb", "flatbuffer_direct"
    theirs = measured(*command, environ={"PATH": f"{programs}:/usr/bin:/bin"})
    for target in ("pixel7", "host"):
        ours = by_command("compile", model, target=target, precision="fp32", passes="none", output=work / target)
        yield compared(f"onnx2tf, then edgecc for {target}", theirs, ours)


def nodes(work: Path) -> Rows:
    data = seeded_arrays(work / "samples.npy", 100)
    for title, count, command, options in (
        ("inspect", 400, "inspect", {}),
        ("compile", 400, "compile", {"output": work / "out"}),
        ("compile with data and a budget", 100, "compile", {"output": work / "out", "data": data, "budget": "1.3x"}),
    ):
        models = (residual_chain(work / "chain.onnx", each) for each in (count, 10 * count))
        costs = [by_command(command, model, target="pixel7", **options) for model in models]
        yield compared(f"{title}, {count} and {10 * count} nodes", *costs)


def samples(work: Path) -> Rows:
    model = residual_chain(work / "chain.onnx", 4, side=96)
    settings = {"target": "pixel7", "precision": "int8", "passes": "none", "max_drop": 50, "output": work / "out"}
    run = partial(by_command, "compile", model, **settings)
    arrays = [seeded_arrays(work / f"{count}.npy", count, side=96) for count in (1000, 10_000)]
    yield compared("INT8, 1000 and 10,000 arrays", *(run(data=each) for each in arrays))
    yield compared("INT8 and an epoch of training, the same", *(run(data=each, train=1) for each in arrays))
    photos = [distinct_photos(work / f"{count}", count) for count in (1000, 10_000)]
    yield compared("INT8, 1000 and 10,000 photos", *(run(data=each, preprocess="imagenet") for each in photos))


def second_budget(model: Path, budgets: tuple[str, str], work: Path, **options: object) -> Rows:
    del os.environ["EDGECC_CACHE_SIZE"]
    costs = [by_command("compile", model, budget=each, output=work / each, **options) for each in budgets]
    yield compared(f"{model.stem} for {options['target']}, {' then '.join(budgets)}", *costs)


def second_resnet18(budgets: tuple[str, str], work: Path, **options: object) -> Rows:
    return second_budget(imagenet_model("resnet18"), budgets, work, data=FIT_PHOTOS, preprocess="imagenet", **options)


def search(work: Path) -> Rows:
    """The default command, on a network and on one that is about three times as deep."""
    settings = {"target": "host", "data": FIT_PHOTOS, "preprocess": "imagenet", "output": work / "out"}
    costs = [by_command("compile", imagenet_model(name), **settings) for name in ("resnet18", "resnet50")]
    yield compared("No limit, ResNet-18 and ResNet-50", *costs)


WAYS, PAIR = ("Command line", "Python"), ("First", "Second", "Ratio of times")
CASES = {
    "help": (help_texts, ("Best of 3",)),
    "small": (small_commands, WAYS),
    "large": (large_commands, WAYS),
    "characterize": (characterize, WAYS),
    "conversion": (conversion, PAIR),
    "nodes": (nodes, PAIR),
    "samples": (samples, PAIR),
    "search": (search, PAIR),
    "second-precision": (partial(second_resnet18, ("30ms", "27ms"), target="pixel7", max_drop=3), PAIR),
    "second-example": (
        partial(second_budget, FASHION, ("4x", "5x"), target="pixel7", data=FASHION_DATA, max_drop=5),
        PAIR,
    ),
    "second-resnet18": (partial(second_resnet18, ("20ms", "16ms"), target="pixel7", max_drop=10), PAIR),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(CASES)}")
    chosen = parser.parse_args().cases or list(CASES)
    if unknown := set(chosen) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    for name in chosen:
        rows, titles = CASES[name]
        with tempfile.TemporaryDirectory() as work:
            os.environ |= {"EDGECC_CACHE": work, "EDGECC_CACHE_SIZE": "0"}
            print_header(name, *titles)
            for row in rows(Path(work)):
                print_row(*row)
        print()


if __name__ == "__main__":
    main()
