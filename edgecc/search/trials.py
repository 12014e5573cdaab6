"""How many layers a stage may try out. A trial runs the rest of the model, so one for each costs the depth squared."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")

MOST_TRIALS = 48


def spread_over(items: Sequence[T]) -> list[T]:
    """Those to try: all of a few, and otherwise the first and others at even steps."""
    count = min(len(items), MOST_TRIALS)
    return [items[index * len(items) // count] for index in range(count)]
