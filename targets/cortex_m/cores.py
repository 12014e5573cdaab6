"""The cores that code is generated for."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Core:
    name: str
    """As GCC's -mcpu takes it."""
    paths: tuple[Literal["helium", "dsp"], ...]
    """Its instruction sets, best first. What they leave runs as portable C."""


M0PLUS = Core("cortex-m0plus", ())
M4 = Core("cortex-m4", ("dsp",))
M7 = Core("cortex-m7", ("dsp",))
M33 = Core("cortex-m33", ("dsp",))
M55 = Core("cortex-m55", ("helium", "dsp"))

CORES = {core.name: core for core in (M0PLUS, M4, M7, M33, M55)}
