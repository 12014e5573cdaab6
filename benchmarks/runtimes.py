"""Artifacts in other runtimes: tflite-runtime 2.14, as inside older apps, and LiteRT's Arm kernels under QEMU.

    python -m benchmarks.runtimes DIR... [--data PATH] [--count]

Each output folder's .tflite is run on one sample in both, and compared with this machine's LiteRT. The error is the
largest difference, over the range of the output. `--count` adds the Arm instructions of one warm inference. Those are
emulated counts for a Cortex-A76, not times.

It needs Linux, Python 3.11, and Debian's qemu-user, gcc, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks.common import CACHE, print_header, print_row
from edgecc.arrays import Feed
from edgecc.artifact import Artifact
from edgecc.backend import load_backend
from edgecc.data.load import load_samples
from edgecc.data.seeded import seeded_samples

SOURCES = Path(__file__).with_name("other_runtimes")
ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu/lib")


def call(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{Path(str(command[0])).name} exited {done.returncode}: {done.stderr.strip()[-600:]}")
    return done.stdout


def prepared(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder in the cache, filled on first use."""
    folder = CACHE / name
    if not (folder / "ready").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        fill(folder)
        (folder / "ready").touch()
    return folder


def install_tflite_runtime(folder: Path) -> None:
    call(sys.executable if sys.version_info[:2] == (3, 11) else "python3.11", "-m", "venv", folder)
    call(folder / "bin/python", "-m", "pip", "install", "tflite-runtime==2.14.0", "numpy==1.26.4")


def install_arm_root(root: Path) -> None:
    """What the guest sees as `/`: the Arm libraries, and a description of one core, by which XNNPACK picks kernels."""
    wanted = f"ai-edge-litert=={version('ai-edge-litert')}"
    platform = ("--platform", "manylinux_2_27_aarch64", "--platform", "manylinux_2_28_aarch64")
    call(sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary", ":all:", *platform, "-d", root, wanted)
    shutil.copytree(ARM_LIBRARIES, root / "lib", ignore=shutil.ignore_patterns("*.a", "*.o", "*san.so*"))
    with zipfile.ZipFile(next(root.glob("*.whl"))) as wheel:
        (root / "lib/libLiteRt.so").write_bytes(wheel.read("ai_edge_litert/libLiteRt.so"))
    (root / "proc").mkdir()
    shutil.copy(SOURCES / "cpuinfo", root / "proc")
    cores = root / "sys/devices/system/cpu"
    cores.mkdir(parents=True)
    for name in ("possible", "present", "online", "kernel_max"):
        (cores / name).write_text("0\n")


@cache
def arm_root() -> Path:
    root = prepared(f"litert-{version('ai-edge-litert')}-aarch64", install_arm_root)
    linking = (f"-L{root / 'lib'}", "-lLiteRt", f"-Wl,-rpath-link,{root / 'lib'}")
    call("aarch64-linux-gnu-gcc", "-O2", SOURCES / "run_litert.c", *linking, "-o", root / "run_litert")
    call("gcc", "-O2", "-shared", "-fPIC", SOURCES / "count_instructions.c", "-o", root / "count.so")
    return root


def in_tflite_runtime(model: Path, folder: Path) -> None:
    python = prepared("tflite-runtime-2.14", install_tflite_runtime) / "bin/python"
    call(python, SOURCES / "run_tflite_runtime.py", model, folder)


def in_arm_litert(model: Path, folder: Path, count: bool) -> int | None:
    """With `count`, the instructions of the second of two runs."""
    root = arm_root()
    plugin = ("-plugin", root / "count.so") if count else ()
    # With `-cpu max`, QEMU 7.2 gives wrong INT8 results.
    printed = call(
        "qemu-aarch64", "-cpu", "cortex-a76", "-L", root, *plugin, root / "run_litert", model, folder, 1 + count
    )
    if not count:
        return None
    before, after = map(int, printed.split()[-2:])
    return after - before


def outputs_of(run: Callable[[Path], int | None], inputs: Feed, like: Feed) -> tuple[Feed, int | None]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for port, array in inputs.items():
            array.tofile(folder / f"in-{port.encode().hex()}")
        instructions = run(folder)
        outputs = {
            port: np.fromfile(folder / f"out-{port.encode().hex()}", array.dtype).reshape(array.shape)
            for port, array in like.items()
        }
    return outputs, instructions


def error_between(expected: Feed, got: Feed) -> float:
    pairs = [(array.astype(np.float64), got[name]) for name, array in expected.items()]
    return float(np.max([np.abs(wanted - other).max() / (np.ptp(wanted) or 1) for wanted, other in pairs]))


def compare(folder: Path, data: Path | None, count: bool) -> tuple[list[str], int | None]:
    """The error in each runtime, or why it would not run, and the count of Arm instructions."""
    artifact = Artifact(folder.resolve())
    ports = artifact.report.source.inputs
    samples = seeded_samples(ports, 1) if data is None else load_samples(data, ports, artifact.preprocessing)
    inputs = artifact.adapter.to_artifact(samples[0])
    expected = load_backend("tflite").load(artifact.path).run(inputs)
    cells, instructions = [], None
    for run in (partial(in_tflite_runtime, artifact.path), partial(in_arm_litert, artifact.path, count=count)):
        try:
            outputs, instructions = outputs_of(run, inputs, expected)
        except RuntimeError as error:
            print(error, file=sys.stderr)
            cells.append("FAILED")
        else:
            same_top = all(outputs[name].argmax() == array.argmax() for name, array in expected.items())
            cells.append(f"{error_between(expected, outputs):.1e}, {'same' if same_top else 'other'} top answer")
    return cells, instructions


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    parser.add_argument("--data", type=Path, help="take the sample from here; by default it is seeded noise")
    parser.add_argument("--count", action="store_true", help="count Arm instructions")
    arguments = parser.parse_args()
    counts = ("Arm instructions", "Of the first") if arguments.count else ()
    print_header("Artifact", "Error in tflite-runtime 2.14", "Error in aarch64 LiteRT", *counts)
    first, failed = None, False
    for folder in arguments.folders:
        cells, instructions = compare(folder, arguments.data, arguments.count)
        first, failed = first or instructions, failed or "FAILED" in cells
        print_row(folder.name, *cells, *((f"{instructions:,}", f"{instructions / first:.3f}") if instructions else ()))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
