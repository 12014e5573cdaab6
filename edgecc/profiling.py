"""Timing an artifact where it can be run."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from . import plugins, progress
from .arguments import PathLike
from .artifact import open_report
from .backend import Backend, load_backend
from .cost.latency import Latency
from .errors import InputError
from .transport.protocol import connect
from .units import parse_time_ms

_SECONDS = 2.0
_BUSY = "Other programs took {share:.0%} of the core during the runs. Close them for a steadier figure."


class Measurement(BaseModel):
    model_config = ConfigDict(frozen=True)

    artifact: str
    backend: str
    runtime: str
    target: str
    """The device that was timed, whatever the artifact was compiled for."""
    compiled_for: str | None
    latency: Latency
    p90_ms: float
    p99_ms: float
    runs: int
    budget_ms: float | None
    verdict: Literal["met", "missed"] | None
    """None without a budget."""
    notes: tuple[str, ...]


def profile(
    artifact: PathLike, *, device: str | None = None, budget: str | None = None, threads: int | None = None
) -> Measurement:
    """Time an output folder, or any model file that a back end runs. Threads default to those it was compiled for."""
    transport = connect("local" if device is None else device)
    budget_ms = None if budget is None else parse_time_ms(budget)
    path, compiled_for, notes = Path(artifact), None, []
    if path.suffix and not path.exists() and not Path(f"{path}.missed").exists():
        raise InputError(f"{path} does not exist", "Give a folder that `edgecc compile` wrote, or a model file.")
    if path.is_file():
        backend, default_threads = _backend_for(path), 1
    else:
        report = open_report(path)
        backend, default_threads = load_backend(report.backend), report.latency.threads
        path, compiled_for = path / report.artifact, report.target

    if compiled_for not in (None, transport.target):
        if budget_ms is not None:
            raise InputError(
                f"{artifact} was compiled for {compiled_for}, and this machine's time says nothing of a budget there",
                f"Leave --budget out, or give {path} itself to judge it as a model for this machine.",
            )
        notes.append(f"This is this machine's time, and not that of {compiled_for}, which it was compiled for.")

    with progress.stage("Timing"):
        timing = transport.time(backend, path, default_threads if threads is None else threads, _SECONDS)
    if timing.busy:
        notes.append(_BUSY.format(share=1 - timing.cpu_share))
    latency = timing.latency()
    return Measurement(
        artifact=str(path),
        backend=backend.name,
        runtime=backend.runtime(),
        target=transport.target,
        compiled_for=compiled_for,
        latency=latency,
        p90_ms=timing.percentile_ms(90),
        p99_ms=timing.percentile_ms(99),
        runs=len(timing.runs_ms),
        budget_ms=budget_ms,
        verdict=None if budget_ms is None else "met" if latency.high_ms <= budget_ms else "missed",
        notes=tuple(notes),
    )


def _backend_for(file: Path) -> Backend:
    backends = {Path(backend.artifact_name).suffix: backend for backend in map(load_backend, plugins.names("targets"))}
    if file.suffix.lower() not in backends:
        raise InputError(
            f"no back end runs {file}", f"Give a folder that `edgecc compile` wrote, or a {' or '.join(backends)} file."
        )
    return backends[file.suffix.lower()]
