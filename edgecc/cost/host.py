"""This machine's profile: timed on first use, and kept."""

import hashlib
import platform
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from ..backend import Backend
from ..cache import cache_folder
from ..errors import InputError
from ..transport.local import require_cores
from .model import work_of
from .probes import Probe, design
from .profile import Profile

_NOISY = "This machine was busy while it was timed, so the cost model is rough. It will be timed again on the next run."

_in_this_process: dict[tuple[str, str, int], Profile] = {}


def host_profile(backend: Backend, unit: str, threads: int) -> Profile:
    if unit != "cpu":
        raise InputError(f"this machine's {unit} cannot be timed", "Use --unit cpu.")
    require_cores(threads)
    key = (backend.name, backend.runtime(), threads)
    if key not in _in_this_process:
        _in_this_process[key] = _cached_or_timed(backend, threads)
    return _in_this_process[key]


def _cached_or_timed(backend: Backend, threads: int) -> Profile:
    probes = design(backend)
    name = f"host-{_fingerprint(backend, probes, threads)}.json"
    # A cache that is missing, damaged or read-only costs only the time to measure again.
    with suppress(OSError, ValidationError):
        return Profile.model_validate_json((cache_folder() / name).read_bytes())

    from .characterize import characterize

    result = characterize(backend, probes, threads)
    if not result.steady:
        noted = {key: each.model_copy(update={"assumption": _NOISY}) for key, each in result.profile.precisions.items()}
        return result.profile.model_copy(update={"precisions": noted})
    with suppress(OSError), tempfile.TemporaryDirectory(dir=cache_folder()) as staging:
        staged = Path(staging) / name
        staged.write_text(result.profile.model_dump_json(indent=1), encoding="utf-8")
        staged.replace(cache_folder() / name)
    return result.profile


def _fingerprint(backend: Backend, probes: list[Probe], threads: int) -> str:
    """It holds the probes' total work, so any change to the probes or to how work is counted retires old profiles."""
    work = work_of((kernel for probe in probes for kernel in probe.kernels), backend)
    facts = (processor_name(), platform.machine(), backend.name, backend.runtime(), threads, sorted(work.items()))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def processor_name() -> str:
    """The model of CPU, and on Linux its instruction sets, which a virtual machine may hide."""
    if sys.platform == "darwin":
        return subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    if sys.platform == "linux":
        lines = Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines()
        return "\n".join(
            sorted({line for line in lines if line.startswith(("model", "flags", "CPU part", "Features"))})
        )
    return platform.processor()
