"""Timing the probes on a device, and fitting a profile to their times."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ... import progress
from ...arrays import Array
from ...backend import LoadedBackend
from ...backend.device_file import Evidence, Profile, price_tables
from ...base.files import scratch_folder
from ...cost.caches import as_whole_model
from ...cost.fitting import Observation, fit_prices
from ...cost.retyping import runnable
from ...cost.work import work_of
from ...kernels.graph import KernelGraph
from ...precision import Precision
from .probes import is_network, precision_of_probe

Timer = Callable[[Sequence[Path]], Sequence[float]]
"""The milliseconds of one run of each file."""

_FILES_AT_ONCE = 32

# These run on their neighbour's kernels, or on narrower twins of them, so they take its prices times one factor.
_NEIGHBOURS = {Precision.FP16: Precision.FP32, Precision.INT4: Precision.INT8}
_SAME_SPEED_WITHIN = 1.15
# Networks are what gets predicted. A probe of a few microseconds is mostly the clock and the call.
_NETWORK_WEIGHT = 3.0
_SHORT_PROBE_MS = 0.02
_FOLDS = 3
# Some runners print whole microseconds.
_FINEST_MS = 5e-4

_MOST_SCATTER = 0.08
_MOST_ERROR = 0.15


@dataclass(frozen=True)
class Fit:
    profile: Profile
    steady: bool
    """Whether the timings repeated and the fit explains them."""


def time_probes(
    backend: LoadedBackend, probes: Sequence[KernelGraph], timer: Timer, most_passes: int, limit_seconds: float
) -> Array:
    """Milliseconds as [pass, probe]. No pass but the first is begun that would end after the limit.

    Each pass has its own order, so that a burst of other work, or of throttling, does not fall on one kind of probe.
    """
    began, passes = time.monotonic(), list[Array]()
    with scratch_folder() as folder:
        # An artifact may be several files, so each has a folder.
        paths = np.array([Path(folder, f"probe-{index}", backend.artifact_name) for index in range(len(probes))])
        _write(backend, probes, paths.tolist())
        while len(passes) < most_passes:
            order, times_ms = np.random.default_rng(len(passes)).permutation(len(probes)), np.zeros(len(probes))
            batches = np.split(order, range(_FILES_AT_ONCE, len(order), _FILES_AT_ONCE))
            for batch in progress.track(batches, f"Timing probes, pass {len(passes) + 1}"):
                times_ms[batch] = timer(paths[batch].tolist())
            passes.append(times_ms)
            if (time.monotonic() - began) * (1 + 1 / len(passes)) > limit_seconds:
                break
    return np.array(passes)


def _write(backend: LoadedBackend, probes: Sequence[KernelGraph], paths: Sequence[Path]) -> None:
    for path in paths:
        path.parent.mkdir()
    if backend.emit_all is not None:
        with progress.stage("Building probes"):
            backend.emit_all(list(map(runnable, probes)), paths)
        return
    for probe, path in zip(progress.track(probes, "Writing probes"), paths, strict=True):
        backend.emit(runnable(probe), path)


def typical_ms(passes_ms: Array) -> Array:
    """The lower quartile of each probe's passes. Interference only ever adds time."""
    return np.asarray(np.maximum(np.quantile(passes_ms, 0.25, axis=0, method="lower"), _FINEST_MS))


def fit_profile(backend: LoadedBackend, probes: Sequence[KernelGraph], passes_ms: Array, narrowest: float) -> Fit:
    """A CPU profile for one thread, with no conditions or sources. No interval is narrower than `narrowest`."""
    times_ms = typical_ms(passes_ms)
    observed = [_observation(probe, ms, backend) for probe, ms in zip(probes, times_ms.tolist(), strict=True)]
    are_tests = _stand_for_networks(probes)
    errors = _held_out_errors(observed, are_tests)
    precisions = {}
    for precision in dict.fromkeys(map(precision_of_probe, probes)):
        own = [index for index, probe in enumerate(probes) if precision_of_probe(probe) is precision]
        own = [index for index in own if are_tests[index]] or own
        spread = round(max(float(np.exp(np.quantile(errors[own], 0.9))), narrowest), 3)
        precisions[precision] = Evidence(basis="fitted", low=round(1 / spread, 3), high=spread)
    profile = Profile(backend=backend.name, precisions=precisions, prices_ns=price_tables(_prices(observed)))
    scatter = float(np.median(np.median(passes_ms, axis=0) / np.maximum(passes_ms.min(axis=0), _FINEST_MS))) - 1
    return Fit(profile, scatter <= _MOST_SCATTER and float(np.median(errors)) <= _MOST_ERROR)


def _observation(probe: KernelGraph, ms: float, backend: LoadedBackend) -> Observation:
    weight = (_NETWORK_WEIGHT if is_network(probe) else 1.0) * min(ms / _SHORT_PROBE_MS, 1.0) ** 0.3
    return Observation(as_whole_model(work_of(probe.kernels, backend)), ms, weight)


def _stand_for_networks(probes: Sequence[KernelGraph]) -> list[bool]:
    """A thinned design has no whole networks, so its layers are held out instead."""
    if any(is_network(probe) and len(probe.inputs) == 1 for probe in probes):
        return list(map(is_network, probes))
    return [any(kernel.layer_shape for kernel in probe.kernels) for probe in probes]


def _held_out_errors(observed: Sequence[Observation], are_networks: Sequence[bool]) -> Array:
    """As logarithms. Each network is predicted by a fit that never saw it."""
    folds = np.where(are_networks, np.arange(len(observed)) % _FOLDS, -1)
    errors = np.zeros(len(observed))
    for fold in range(_FOLDS):
        prices = _prices([each for each, own in zip(observed, folds, strict=True) if own != fold])
        for index in np.flatnonzero((folds == fold) | (folds < 0)).tolist():
            predicted_ms = observed[index].predicted_ms(dict.fromkeys(observed[index].work, 0.0) | prices)
            errors[index] = abs(np.log(observed[index].ms / max(predicted_ms, _FINEST_MS)))
    return errors


def _prices(observed: Sequence[Observation]) -> dict[str, float]:
    borrowed = tuple(f"{precision}." for precision in _NEIGHBOURS)
    prices = fit_prices([each for each in observed if not any(name.startswith(borrowed) for name in each.work)])
    for precision, neighbour in _NEIGHBOURS.items():
        prices |= _borrowed_prices(prices, observed, precision, neighbour)
    return prices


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
