"""Getting `benchmark_model` for Android: the user's own, or Google's, fetched once."""

import os
import urllib.request
from http.client import HTTPException
from pathlib import Path

from edgecc.cache import cache_folder
from edgecc.files import replacing
from edgecc.progress import stage
from edgecc.transport.protocol import DeviceError

from .tool import TOOL

VARIABLE = "EDGECC_BENCHMARK_MODEL"
# The classic build, because it alone returns outputs, and has its GPU delegate inside.
_URL = (
    "https://storage.googleapis.com/tensorflow-nightly-public/prod/tensorflow/release/lite/tools/nightly/latest/"
    "android_{build}_benchmark_model"
)
_BUILDS = {"aarch64": "aarch64", "armv7l": "arm", "armv8l": "arm"}
_SILENT_SECONDS = 30
_EXECUTABLE = b"\x7fELF"


def tool_files(machine: str) -> dict[str, bytes]:
    """The tool, with the GPU libraries that the new build keeps beside it."""
    given = os.environ.get(VARIABLE)
    path = Path(given).expanduser() if given else _cached(machine)
    try:
        libraries = {each.name: each.read_bytes() for each in path.parent.glob("libLiteRt*Accelerator.so")}
        return {TOOL: path.read_bytes(), **libraries}
    except OSError as error:
        raise DeviceError(
            f"cannot read {path}: {error.strerror}", f"Set {VARIABLE} to a {TOOL} for Android."
        ) from error


def _cached(machine: str) -> Path:
    way_out = f"Get a {TOOL} for Android on {machine}, and set {VARIABLE} to its path."
    if machine not in _BUILDS:
        raise DeviceError(f"edgecc knows no download of {TOOL} for {machine}", way_out)
    path, url = cache_folder() / f"{TOOL}-android-{_BUILDS[machine]}", _URL.format(build=_BUILDS[machine])
    if path.is_file():
        return path
    try:
        with stage(f"Downloading {TOOL} (once)"), urllib.request.urlopen(url, timeout=_SILENT_SECONDS) as response:
            program = response.read()
        if not program.startswith(_EXECUTABLE):
            raise DeviceError(f"what came from {url} is not a program", way_out)
        with replacing(path) as staged:
            staged.write_bytes(program)
    except (OSError, HTTPException) as error:
        raise DeviceError(f"cannot download {url}: {error}", way_out) from error
    return path
