"""How much an artifact lost, and how well that is known."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Accuracy(BaseModel):
    """In points of the metric. `high` is the drop plus one standard error, and is what `--max-drop` gates."""

    model_config = ConfigDict(frozen=True)

    metric: str
    drop: float
    high: float
    samples: int
    basis: Literal["measured", "estimated", "unchecked"]
    source_score: float | None = None
    """The source's own score, where labels give one."""
