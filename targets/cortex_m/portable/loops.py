"""Nests of loops that step through several tensors at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod


@dataclass(frozen=True)
class Loop:
    count: int
    strides: tuple[int, ...]
    """One for each tensor."""


def strides_of(shape: Sequence[int], rank: int = 0) -> list[int]:
    """Zero along an axis that broadcasts, and along those that are added in front to reach `rank`."""
    own = [prod(shape[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(shape)]
    return [0] * (rank - len(shape)) + own


def nest(counts: Sequence[int], *strides: Sequence[int]) -> list[Loop]:
    """The fewest loops, outermost first, that visit the same places in the same order."""
    loops: list[Loop] = []
    for count, *steps in zip(counts, *strides, strict=True):
        if count == 1:
            continue
        continues = loops and loops[-1].strides == tuple(step * count for step in steps)
        loops.append(Loop(count * (loops.pop().count if continues else 1), tuple(steps)))
    return loops or [Loop(1, (1,) * len(strides))]
