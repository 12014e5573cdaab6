"""Fitting a profile to this machine."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from .. import progress
from ..arrays import Array
from ..backend import Backend
from ..precision import Precision
from ..transport.timing import clock_for, time_once_ms
from .fitting import Observation, fit_prices
from .model import work_of
from .probes import Probe
from .profile import Evidence, Profile, price_tables

_PASSES = 2
_ROUNDS = 3
_LOADED_AT_ONCE = 64
_SWEEP_BYTES = 96 * 2**20
# Every timing includes one call from Python, which a kernel inside a model does not pay.
_CALL = "harness.calls"
_STREAMED = ".streamed_"

# These run on their neighbour's kernels, or on narrower twins of them, so they take its prices times one factor.
_NEIGHBOURS = {Precision.FP16: Precision.FP32, Precision.INT4: Precision.INT8}
_SAME_SPEED_WITHIN = 1.15
# Whole models stray further than kernels timed alone, however well those are fitted.
_NARROWEST_INTERVAL = 1.25

_MOST_SCATTER = 0.08
_MOST_ERROR = 0.15
_LEAST_CPU_SHARE = 0.85


@dataclass(frozen=True)
class Characterization:
    profile: Profile
    steady: bool
    """Whether the timings repeated and the fit explains them, so that the profile is worth keeping."""


def characterize(backend: Backend, probes: Sequence[Probe], threads: int) -> Characterization:
    runs_ms, cpu_share = time_probes(backend, probes, threads)
    # Interference only ever adds time. The second best run leaves out one stroke of luck.
    ranked = np.sort(runs_ms, axis=0)
    profile, error = fit_profile(backend, probes, ranked[1].tolist(), threads)
    scatter = float(np.median(ranked[2] / ranked[0])) - 1
    # On one thread some runs escape the scheduler. On several, all may be slow for want of free cores.
    had_cores = threads == 1 or cpu_share >= _LEAST_CPU_SHARE
    return Characterization(profile, had_cores and scatter <= _MOST_SCATTER and error <= _MOST_ERROR)


def fit_profile(
    backend: Backend, probes: Sequence[Probe], times_ms: Sequence[float], threads: int
) -> tuple[Profile, float]:
    """The profile, and its median relative error on the probes."""
    observed = [Observation(probe_work(probe, backend), ms) for probe, ms in zip(probes, times_ms, strict=True)]
    borrowed = tuple(f"{precision}." for precision in _NEIGHBOURS)
    prices = fit_prices([each for each in observed if not any(name.startswith(borrowed) for name in each.work)])
    for precision, neighbour in _NEIGHBOURS.items():
        prices |= _borrowed_prices(prices, observed, precision, neighbour)

    errors = np.abs(np.log([each.ratio(prices) for each in observed]))
    precisions = {}
    for precision in dict.fromkeys(probe.precision for probe in probes):
        own = errors[[probe.precision is precision for probe in probes]]
        spread = round(max(float(np.exp(np.quantile(own, 0.75))), _NARROWEST_INTERVAL), 3)
        precisions[precision] = Evidence(basis="fitted", low=1 / spread, high=spread)
    del prices[_CALL]
    profile = Profile(
        backend=backend.name,
        threads=threads,
        conditions=backend.runtime(),
        sources=(f"{len(probes)} kernels timed on this machine",),
        precisions=precisions,
        prices_ns=price_tables(prices),
    )
    return profile, float(np.median(errors))


def probe_work(probe: Probe, backend: Backend) -> dict[str, float]:
    work = work_of(probe.kernels, backend) | {_CALL: 1.0}
    return {name: 0.0 if probe.hot and _STREAMED in name else amount for name, amount in work.items()}


def _borrowed_prices(
    prices: dict[str, float], observed: Sequence[Observation], precision: Precision, neighbour: Precision
) -> dict[str, float]:
    prefix = f"{neighbour}."
    copied = {f"{precision}.{name.removeprefix(prefix)}": ns for name, ns in prices.items() if name.startswith(prefix)}
    ratios = [each.ratio(prices | copied) for each in observed if each.work.keys() & copied.keys()]
    factor = float(np.median(ratios)) if ratios else 1.0
    # Noise must not make the same kernels look faster under another name.
    if 1 / _SAME_SPEED_WITHIN < factor < _SAME_SPEED_WITHIN:
        return copied
    return {name: ns * factor for name, ns in copied.items()}


def time_probes(backend: Backend, probes: Sequence[Probe], threads: int) -> tuple[Array, float]:
    """Milliseconds as [run, probe], and the share of the elapsed time for which this thread had a core.

    A probe's runs are spread out, so that a burst of other work spoils one of each and not all of one.
    """
    # A loaded probe holds a file open, and on several threads a pool that spins while its neighbours are timed.
    size = _LOADED_AT_ONCE if threads == 1 else 1
    batches = [range(len(probes))[start : start + size] for start in range(0, len(probes), size)]
    runs_ms, sweep = np.zeros((_PASSES, _ROUNDS, len(probes))), np.ones(_SWEEP_BYTES // 8)
    began, began_cpu = time.perf_counter(), time.thread_time()
    with tempfile.TemporaryDirectory(prefix="edgecc-probes-") as folder:
        for turn, batch in progress.track(list(product(range(_PASSES), batches)), "Timing this machine (once)"):
            files = {Path(folder) / f"{index}-{backend.artifact_name}": probes[index] for index in batch}
            runs_ms[turn][:, batch] = _time_batch(backend, files, threads, sweep)
    return runs_ms.reshape(-1, len(probes)), (time.thread_time() - began_cpu) / (time.perf_counter() - began)


def _time_batch(backend: Backend, files: Mapping[Path, Probe], threads: int, sweep: Array) -> list[list[float]]:
    for path, probe in files.items():
        if not path.exists():
            backend.emit(probe.graph(), path)
    jobs = [(backend.load(path, threads).invoke, probe.cold) for path, probe in files.items()]
    for job, _ in jobs:
        job()
    clock, rounds = clock_for(threads), []
    for _ in range(_ROUNDS):
        if any(cold for _, cold in jobs):
            sweep.max()
        rounds.append([min(time_once_ms(job, clock) for _ in range(1 if cold else 3)) for job, cold in jobs])
    return rounds
