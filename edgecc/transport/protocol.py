"""What the core needs of a way to reach a device."""

from pathlib import Path
from typing import Protocol

from ..backend import Backend
from ..errors import InputError
from .local import LocalTransport
from .timing import Timing


class Transport(Protocol):
    @property
    def target(self) -> str:
        """The name of the device at the other end. Its times are no other device's."""

    def time(self, backend: Backend, artifact: Path, threads: int, seconds: float) -> Timing:
        """Warm the artifact up, then run it again and again for about this long."""


def connect(uri: str) -> Transport:
    if uri != "local":
        raise InputError(f"cannot reach the device {uri!r}", "The only --device is `local`, which is this machine.")
    return LocalTransport()
