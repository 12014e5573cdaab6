"""Everything that a user can ask of a compilation, validated and in base units."""

from enum import StrEnum, auto
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from .precision import Precision


class Effort(StrEnum):
    QUICK = auto()
    NORMAL = auto()
    THOROUGH = auto()


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Limits(_Frozen):
    budget_ms: float | None = None
    ram_bytes: int | None = None
    flash_bytes: int | None = None
    size_bytes: int | None = None
    max_drop: float = Field(default=1.0, ge=0, allow_inf_nan=False)


class Interface(_Frozen):
    """How the artifact's inputs and outputs differ from the source's. By default they do not."""

    channels_last: bool = False
    input_type: Literal["uint8", "int8"] | None = None
    output_type: Literal["uint8", "int8"] | None = None
    bake_normalisation: bool = False
    resizable_batch: bool = False
    integer_only: bool = False
    states: tuple[tuple[str, str], ...] | None = None
    """Each input that is fed an output of the run before, with that output. None finds them."""


class Options(_Frozen):
    target: str
    limits: Limits = Limits()
    interface: Interface = Interface()
    threads: PositiveInt = 1
    unit: Literal["cpu", "gpu"] = "cpu"
    backend: str | None = None
    """None for the device's default."""
    precision: Precision | None = None
    """None lets the cost model choose."""
    passes: tuple[str, ...] | None = None
    """The lossy structural passes that may compete; None for all."""
    keep: tuple[str, ...] = ()
    """Names or glob patterns of nodes to leave untouched."""
    effort: Effort = Effort.NORMAL
    metric: str | None = None
    preprocess: str | None = None
    labels: Literal["folders"] | None = None
    classes: Path | None = None
    """A file of class names, one a line, in the order of the model's scores."""
    input_shapes: dict[str, tuple[PositiveInt, ...]] = {}
    outputs: tuple[str, ...] = ()
    device: str | None = None
    clock_mhz: float | None = None
    name: str | None = None
    """The prefix of generated C."""
    seed: int = Field(default=0, ge=0, lt=2**32)
