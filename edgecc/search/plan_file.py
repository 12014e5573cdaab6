"""`plan.json`, format 1."""

from typing import Any, Literal

from ..base.stored import StoredModel


class Change(StoredModel):
    """One choice of the plan."""

    technique: str
    kind: Literal["block", "width", "resolution", "form", "tokens", "precision", "algorithm", "sharing"]
    where: str
    what: str
    damage: float
    setting: dict[str, Any] | None = None
    """`what` in full, for `--plan`."""


class PlanRecord(StoredModel):
    """`plan.json`."""

    format: Literal[1] = 1
    source_sha256: str
    target: str
    backend: str | None = None
    auto_backend: bool = False
    """Whether `--backend auto` chose it. A replay that names no back end then takes it too."""
    choices: tuple[Change, ...]
