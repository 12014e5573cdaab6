"""Choosing what runs a `.tflite` on a device."""

import os

from edgecc.transport.bench import Bench, Platform
from edgecc.transport.protocol import DeviceError
from edgecc.transport.shell import Shell, quoted

from .download import VARIABLE, tool_files
from .python import PythonBench, ask_runtime
from .tool import TOOL, ToolBench

_PYTHON_VARIABLE = "EDGECC_DEVICE_PYTHON"
_INSTALL = (
    "Install it there: python3 -m venv ~/litert && ~/litert/bin/pip install ai-edge-litert. "
    f"Then set {_PYTHON_VARIABLE}='~/litert/bin/python' here. A {TOOL} on its PATH also serves."
)


def bench(shell: Shell, platform: Platform, unit: str) -> Bench:
    if platform.system == "android":
        way_out = f"Set {VARIABLE} to a build for Android on {platform.machine}."
        return ToolBench(shell, tool_files(platform.machine), way_out)
    way_out = f"Put a build of it for {platform.system} on {platform.machine} on the device's PATH."
    if unit != "cpu":
        return ToolBench(shell, {}, f"Only {TOOL} can run the {unit}. {way_out}")
    python = os.environ.get(_PYTHON_VARIABLE) or "python3"
    if python.startswith("~/"):
        python = shell.read('printf %s "$HOME"') + python[1:]
    runtime, said = ask_runtime(shell, python)
    if runtime is not None:
        return PythonBench(shell, python, runtime)
    if shell.read(f"command -v {TOOL}"):
        return ToolBench(shell, {}, way_out)
    raise DeviceError(f"{python} on {shell.uri} has no LiteRT:{quoted(said)}", _INSTALL)
