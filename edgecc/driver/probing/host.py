"""This machine's profile: timed on first use, and kept."""

import math
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from ...backend import LoadedBackend
from ...backend.device_file import Profile
from ...base.cache import cache_folder
from ...base.compute_unit import Unit
from ...base.digests import digest
from ...base.files import replacing
from ...cost.work import work_of
from ...errors import InputError
from ...kernels.graph import KernelGraph
from ...transport.local import require_cores
from ...transport.timing import Invoke, clock_for, cpu_seconds, time_once_ms
from .probes import design, is_network

_NETWORKS = 10
_PASSES = 2
_MOST_RUNS = 4
_ENOUGH_MS = 3.0
_NARROWEST_INTERVAL = 1.2
_LEAST_CPU_SHARE = 0.85
_NOISY = "This machine was busy while it was timed, so the cost model is rough. It will be timed again on the next run."

_in_this_process: dict[tuple[str, str, int], Profile] = {}


def host_profile(backend: LoadedBackend, unit: Unit, threads: int) -> Profile:
    if unit != "cpu":
        raise InputError(f"this machine's {unit} cannot be timed", "Use --unit cpu.")
    require_cores(threads)
    key = (backend.name, backend.runtime(), threads)
    if key not in _in_this_process:
        _in_this_process[key] = _cached_or_timed(backend, threads)
    return _in_this_process[key]


def _cached_or_timed(backend: LoadedBackend, threads: int) -> Profile:
    probes = design(backend, networks=_NETWORKS)
    name = f"host-{_fingerprint(backend, probes, threads)}.json"
    # A cache that is missing, damaged or read-only costs only the time to measure again.
    with suppress(OSError, ValidationError):
        return Profile.model_validate_json((cache_folder() / name).read_bytes())

    from .probing import fit_profile, time_probes

    began, began_cpu = time.perf_counter(), cpu_seconds()
    passes_ms = time_probes(backend, probes, partial(_best_times_ms, backend, threads), _PASSES, math.inf)
    # On one thread the CPU clock leaves other programs out. On several, every run may be slow for want of free cores.
    had_cores = threads == 1 or cpu_seconds() - began_cpu >= _LEAST_CPU_SHARE * (time.perf_counter() - began)
    fit = fit_profile(backend, probes, passes_ms, _NARROWEST_INTERVAL)
    described = {"threads": threads, "conditions": backend.runtime(), "sources": ("probes timed on this machine",)}
    profile = fit.profile.model_copy(update=described)
    if not (fit.steady and had_cores):
        return profile.assuming(_NOISY)
    with suppress(OSError), replacing(cache_folder() / name) as staged:
        staged.write_text(profile.model_dump_json(indent=1), encoding="utf-8")
    return profile


def _best_times_ms(backend: LoadedBackend, threads: int, files: Sequence[Path]) -> list[float]:
    """The best of a few runs, which takes far less time than a median."""
    return [_best_ms(backend.load(file, threads).invoke, clock_for(threads)) for file in files]


def _best_ms(job: Invoke, clock: Callable[[], float]) -> float:
    runs_ms = [time_once_ms(job, clock) for _ in range(2)]
    while len(runs_ms) < _MOST_RUNS and sum(runs_ms[1:]) < _ENOUGH_MS:
        runs_ms.append(time_once_ms(job, clock))
    return min(runs_ms)


def _fingerprint(backend: LoadedBackend, probes: list[KernelGraph], threads: int) -> str:
    """A change to the probes or to how work is counted retires old profiles. Counting networks would be slow."""
    work = work_of((kernel for probe in probes if not is_network(probe) for kernel in probe.kernels), backend)
    drawn = sorted(work.items()), [sum(kernel.outputs[0].size for kernel in probe.kernels) for probe in probes]
    facts = (processor_name(), platform.machine(), backend.name, backend.runtime(), threads, drawn)
    return digest([repr(facts).encode()])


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
