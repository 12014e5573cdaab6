"""Running artifacts on this machine."""

import os
from pathlib import Path

from ..backend import Backend
from ..cost.device import HOST
from ..cost.latency import Latency
from ..errors import InputError
from .timing import Timing, time_interleaved


class LocalTransport:
    target = HOST

    def time(self, backend: Backend, artifact: Path, threads: int, seconds: float) -> Timing:
        require_cores(threads)
        return time_interleaved([backend.load(artifact, threads).invoke], threads, seconds)[0]


def measure(backend: Backend, path: Path, threads: int = 1, seconds: float = 1.0) -> Latency:
    """The artifact's warm median on this machine."""
    return LocalTransport().time(backend, path, threads, seconds).latency()


def require_cores(threads: int) -> None:
    cores = os.cpu_count() or 1
    if not 1 <= threads <= cores:
        raise InputError(f"this machine cannot run {threads} threads at once", f"Give --threads from 1 to {cores}.")
