"""Values whose reshapes and transposes have been noted but not yet done.

    [1, 8, 4, 4] stored channels-last      factors (8, stride 1), (16, stride 8)
    Reshape to [1, 2, 4, 4, 4]             the same
    Transpose axes 1 and 2                 factors (4, 1), (2, 4), (16, 8)
    wanted channels-last again             one transpose, of [16, 2, 4]

Data moves only when a kernel needs an order that memory is not already in, and then once for the whole chain.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from .compose import Composer, Shape
from .graph import Tensor

Order = tuple[int, ...]
"""A value's axes, from the outermost in memory to the innermost."""

CHANNELS_LAST: Order = (0, 2, 3, 1)


class Factor(NamedTuple):
    size: int
    stride: int


def inverse(permutation: Sequence[int]) -> Order:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def merged(factors: Iterable[Factor]) -> tuple[Factor, ...]:
    """The fewest factors that walk memory in the same order."""
    result: list[Factor] = []
    for factor in factors:
        if result and result[-1].stride == factor.size * factor.stride:
            result[-1] = Factor(result[-1].size * factor.size, factor.stride)
        elif factor.size != 1:
            result.append(factor)
    return tuple(result)


def memory_order(factors: Sequence[Factor]) -> Order:
    return tuple(sorted(range(len(factors)), key=lambda index: -factors[index].stride))


@dataclass(frozen=True)
class View:
    """Nested loops over `factors` visit the tensor's memory in the value's own row-major order."""

    tensor: Tensor
    shape: Shape
    factors: tuple[Factor, ...]

    @staticmethod
    def of(tensor: Tensor, order: Order | None = None) -> "View":
        """The value whose axes lie in the tensor in this order."""
        positions = range(tensor.rank) if order is None else inverse(order)
        factors = [Factor(tensor.shape[position], prod(tensor.shape[position + 1 :])) for position in positions]
        return View(tensor, tuple(factor.size for factor in factors), merged(factors))

    def reshaped(self, shape: Sequence[int]) -> "View":
        return replace(self, shape=tuple(shape))

    def with_rank(self, rank: int) -> "View":
        """With leading axes of size 1, as broadcasting adds them."""
        return self.reshaped((1,) * (rank - len(self.shape)) + self.shape)

    def by_axis(self) -> list[list[Factor]] | None:
        """The factors of each axis, or None if the axes cut across them, as [6, 4] does across [4, 6]."""
        waiting = list(reversed(self.factors))
        axes: list[list[Factor]] = []
        for missing in self.shape:
            axes.append([])
            while missing > 1:
                size, stride = waiting.pop()
                taken = min(size, missing)
                if max(size, missing) % taken:
                    return None
                axes[-1].append(Factor(taken, stride * size // taken))
                if taken < size:
                    waiting.append(Factor(size // taken, stride))
                missing //= taken
        return axes

    def transposed(self, permutation: Sequence[int]) -> "View | None":
        """None if the data must be moved first."""
        shape = tuple(self.shape[axis] for axis in permutation)
        moved = [axis for axis in permutation if self.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshaped(shape)
        axes = self.by_axis()
        if axes is None:
            return None
        return View(self.tensor, shape, merged(factor for axis in permutation for factor in axes[axis]))

    @property
    def is_contiguous(self) -> bool:
        return len(self.factors) <= 1

    @property
    def order(self) -> Order:
        """The order of axes that is nearest to how the data lies."""
        axes = self.by_axis()
        if axes is None:
            return tuple(range(len(self.shape)))
        long = [axis for axis, factors in enumerate(axes) if factors]
        long.sort(key=lambda axis: -max(factor.stride for factor in axes[axis]))
        unit = [axis for axis, factors in enumerate(axes) if not factors]
        # Axes of size 1 may go anywhere. Where the tensor has its own, no reshape is needed.
        fits = self.tensor.rank == len(self.shape) and self.tensor.shape.count(1) == len(unit)
        return tuple((unit if size == 1 else long).pop(0) for size in (self.tensor.shape if fits else self.shape))


def materialise(view: View, composer: Composer) -> Tensor:
    """A tensor of the view's shape, in row-major order."""
    if view.is_contiguous:
        return composer.reshape(view.tensor, view.shape)
    axes = view.by_axis()
    if axes is not None and all(len(factors) <= 1 for factors in axes):
        order = view.order
        return composer.transpose(composer.reshape(view.tensor, [view.shape[axis] for axis in order]), inverse(order))
    factors = view.factors
    if memory_order(factors)[0] != 0:
        factors = (Factor(1, view.tensor.size), *factors)  # A batch of one stays in front, where it can be resized.
    order = memory_order(factors)
    split = composer.reshape(view.tensor, [factors[index].size for index in order])
    return composer.reshape(composer.transpose(split, inverse(order)), view.shape)
