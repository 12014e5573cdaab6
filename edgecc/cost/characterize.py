"""Fitting a profile to this machine."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import progress
from ..arrays import Array
from ..backend import Backend, Runner
from ..precision import Precision
from ..transport.timing import clock_for, time_once_ms
from .fitting import Observation, fit_prices
from .model import work_of
from .probes import Probe
from .profile import Evidence, Profile, price_tables

_ROUNDS = 9
_FEWEST_ROUNDS = 3
_TIMING_SECONDS = 4.0
_SWEEP_BYTES = 96 * 2**20
# Every timing includes one call from Python, which a kernel inside a model does not pay.
_CALL = "harness.calls"
_STREAMED = ".streamed_"

# These run on their neighbour's kernels, or on narrower twins of them, so they take its prices times one factor.
_NEIGHBOURS = {Precision.FP16: Precision.FP32, Precision.INT4: Precision.INT8}
_SAME_SPEED_WITHIN = 1.15
# Whole models stray further than kernels timed alone, however well those are fitted.
_NARROWEST_INTERVAL = 1.2

_MOST_SCATTER = 0.05
_MOST_ERROR = 0.15
_LEAST_CPU_SHARE = 0.85


@dataclass(frozen=True)
class Characterization:
    profile: Profile
    steady: bool
    """Whether the timings repeated and the fit explains them, so that the profile is worth keeping."""


def characterize(backend: Backend, probes: Sequence[Probe], threads: int) -> Characterization:
    with tempfile.TemporaryDirectory(prefix="edgecc-probes-") as folder:
        runs_ms, cpu_share = _time(_load(backend, probes, threads, Path(folder)), probes, threads)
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
    observed = [Observation(_work(probe, backend), ms) for probe, ms in zip(probes, times_ms, strict=True)]
    borrowed = tuple(f"{precision}." for precision in _NEIGHBOURS)
    prices = fit_prices([each for each in observed if not any(name.startswith(borrowed) for name in each.work)])
    for precision, neighbour in _NEIGHBOURS.items():
        prices |= _borrowed_prices(prices, observed, precision, neighbour)

    errors = np.abs(np.log([each.ratio(prices) for each in observed]))
    precisions = {}
    for precision in dict.fromkeys(probe.kernel.precision for probe in probes):
        own = errors[[probe.kernel.precision is precision for probe in probes]]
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


def _work(probe: Probe, backend: Backend) -> dict[str, float]:
    work = work_of([probe.kernel], backend) | {_CALL: 1.0}
    return work if probe.cold else {name: 0.0 if _STREAMED in name else amount for name, amount in work.items()}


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


def _load(backend: Backend, probes: Sequence[Probe], threads: int, folder: Path) -> list[Runner]:
    runners = []
    for index, probe in enumerate(progress.track(probes, "Preparing to time this machine (once)")):
        graph, path = probe.graph(), folder / f"{index}-{backend.artifact_name}"
        backend.emit(graph, path)
        runners.append(backend.load(path, threads))
        runners[-1].run({name: np.ones(tensor.shape, tensor.dtype) for name, tensor in graph.inputs.items()})
    return runners


def _time(runners: Sequence[Runner], probes: Sequence[Probe], threads: int) -> tuple[Array, float]:
    """Milliseconds as [round, probe], and the share of the time that this thread had a core.

    A probe's runs are spread over the rounds, so that a burst of other work spoils one of each and not all of one.
    """
    clock, sweep = clock_for(threads), np.ones(_SWEEP_BYTES // 8)
    order = sorted(range(len(probes)), key=lambda index: not probes[index].cold)
    rounds: list[Array] = []
    began, began_wall, began_cpu = clock(), time.perf_counter(), time.thread_time()
    for _ in progress.track(range(_ROUNDS), "Timing this machine (once)"):
        if len(rounds) >= _FEWEST_ROUNDS and clock() - began > _TIMING_SECONDS:
            break
        sweep.max()
        rounds.append(np.zeros(len(probes)))
        for index in order:
            runs = [time_once_ms(runners[index].invoke, clock) for _ in range(1 if probes[index].cold else 3)]
            rounds[-1][index] = min(runs)
    return np.array(rounds), (time.thread_time() - began_cpu) / (time.perf_counter() - began_wall)
