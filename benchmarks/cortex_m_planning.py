"""Memory, code size and predicted instructions on Cortex-M, and keyword spotting compressed.

python -m benchmarks.cortex_m_planning [memory] [predictions] [keywords]
"""

import csv
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import edgecc
from edgecc.artifact import Artifact
from edgecc.graph.load import load_source
from edgecc.graph.reference import Reference
from edgecc.kernels.graph import KernelGraph
from edgecc.kernels.lower import lower
from edgecc_targets.cortex_m import emulator_build
from edgecc_targets.cortex_m.board.qemu import Qemu
from edgecc_targets.cortex_m.cores import CORES, M4, M55, Core
from edgecc_targets.cortex_m.emulator import Emulator
from edgecc_targets.cortex_m.generate import generate
from edgecc_targets.cortex_m.manifest import Manifest
from tests.targets.cortex_m.layers import feeds_for

from .common import CORPUS, SHARED, print_header, print_row

_TINY = SHARED / "models" / "tiny"
_MICRO_ACTIVATION_BYTES = {"kws": 16_000, "vww": 73_728, "ic": 49_152, "ad": 768}
_OTHERS = {
    Path(__file__).parents[1] / "examples" / "fashion.onnx": {},
    CORPUS / "mnist.onnx": {},
    CORPUS / "ppocr_cls.onnx": {"x": (1, 3, 48, 192)},
}


def tiny(name: str) -> KernelGraph:
    return lower(load_source(_TINY / f"{name}_int8.onnx").model)


def built(graph: KernelGraph, core: Core, folder: Path, ram_bytes: int | None = None) -> tuple[Manifest, int, int, int]:
    """The manifest; and, from GCC and QEMU, the instructions, the stack and the code without its constants."""
    manifest = generate(graph, folder / "model.c", core, ram_bytes=ram_bytes)
    (run,) = Qemu(folder / "model.c", folder).run(feeds_for(graph)[:1])
    sections = subprocess.run(["arm-none-eabi-size", "-A", folder / "model.o"], capture_output=True, text=True).stdout
    code_bytes = sum(int(line.split()[1]) for line in sections.splitlines() if line.startswith(".text"))
    return manifest, sum(run.counts), run.stack_bytes, code_bytes


def memory(folder: Path) -> None:
    print_header(
        "Model", "Core", "--ram", "Arena", "TFLite Micro", "Stack: stated, used", "Code: stated, built", "Instructions"
    )
    cases = [(name, core, None) for name in _MICRO_ACTIVATION_BYTES for core in (M4, M55)]
    for name, core, ram_bytes in [*cases, ("vww", M4, 40_000), ("vww", M55, 40_000), ("vww", M4, 32_000)]:
        stated, instructions, stack_bytes, code_bytes = built(tiny(name), core, folder, ram_bytes)
        sizes = f"{stated.arena_bytes:,}", f"{_MICRO_ACTIVATION_BYTES[name]:,}"
        bounds = f"{stated.stack_bytes}, {stack_bytes}", f"{stated.code_bytes}, {code_bytes}"
        print_row(
            name, core.name, f"{ram_bytes:,}" if ram_bytes else "", *sizes, *bounds, f"{instructions / 1e6:.2f} M"
        )


def _held_out(folder: Path) -> Iterator[tuple[str, KernelGraph]]:
    """None of these took part in the fit. Counts do not depend on accuracy, so noise calibrates the float ones."""
    yield from ((name, tiny(name)) for name in _MICRO_ACTIVATION_BYTES)
    for path, shapes in _OTHERS.items():
        (image,) = load_source(path, shapes).model.graph.inputs
        data = np.random.default_rng(0).random((50, *image.shape.numpy()[1:]), np.float32)
        options = {"input_shapes": shapes, "passes": "none", "effort": "quick", "max_drop": 1e6, "clock": "100MHz"}
        edgecc.compile(path, target=M55.name, output=folder / "out", data=data, **options)
        yield path.stem, lower(load_source(folder / "out" / "model.onnx").model)


def predictions(folder: Path) -> None:
    print_header("Predicted over counted instructions", *CORES)
    for name, graph in _held_out(folder):
        results = (built(graph, core, folder) for core in CORES.values())
        errors = (sum(each.instructions for each in stated.kernels) / counted - 1 for stated, counted, *_ in results)
        print_row(name, *(f"{error:+.1%}" for error in errors))


def keywords(folder: Path) -> None:
    """The compiler sees the first half. The second is scored once, here."""
    data, source = np.load(SHARED / "data" / "keywords.npz"), _TINY / "kws_float.onnx"
    (given, scored), (known, labels) = (np.split(data[name], 2) for name in ("input_1", "labels"))
    np.savez(folder / "given.npz", input_1=given, labels=known)
    report = edgecc.compile(source, target="stm32l4r5", output=folder / "kws", data=folder / "given.npz", **KEYWORDS)
    written = Path(report.folder)
    artifact, feeds = Artifact(written), [{"input_1": each[None]} for each in scored]
    before, after = (
        100 * np.mean([run(feed)["Identity"].argmax() == label for feed, label in zip(feeds, labels, strict=True)])
        for run in (Reference(load_source(source).original).run, artifact.run_feed)
    )
    emulator = Emulator(written / "model.c", [*emulator_build.gcc(M4.name), "-O2"])
    cycles = sum(count.cycles for count in emulator.counts(artifact.adapter.to_artifact(feeds[0])))
    print_header("Verdict", "MACs", "Modelled cycles", "Of CMSIS-NN's", "Float top-1", "Top-1")
    share = f"{cycles / _cmsis_cycles():.3f}"
    print_row(report.verdict, f"{report.footprint.macs:,}", f"{cycles:,}", share, f"{before:.1f}", f"{after:.1f}")


def _cmsis_cycles() -> int:
    with (SHARED / "latencies" / "cmsis_nn.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if (row["cpu"], row["model"]) == ("m4", "kws")]
    return min(int(row["modelled_cycles_0ws"]) for row in rows if row["modelled_cycles_0ws"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (memory, predictions, keywords)}
    for chosen in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[chosen](Path(scratch))
