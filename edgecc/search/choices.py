"""The planner's vocabulary: variables, what each can be set to, and a plan that sets some of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import accumulate
from typing import Protocol

from ..graph.layers import LayerShape, Pair
from ..graph.winograd.tiles import TILES
from ..precision import Precision


class Kind(IntEnum):
    """What a variable decides. Choices apply in this order."""

    BLOCK = 1
    WIDTH = 2
    RESOLUTION = 3
    FORM = 4
    TOKENS = 5
    PRECISION = 6
    ALGORITHM = 7


RESHAPING = (Kind.RESOLUTION, Kind.TOKENS)
"""The kinds that change the shapes of many nodes. A plan has at most one such choice, and is priced on its graph."""


@dataclass(frozen=True, order=True)
class Variable:
    """One decision. A form's, a precision's and an algorithm's are named for a node of the normalised source."""

    kind: Kind
    name: str


@dataclass(frozen=True)
class Drop:
    """Remove these nodes."""

    nodes: frozenset[str]


@dataclass(frozen=True)
class Cut:
    """What a narrower channel group takes from one layer, in channels."""

    layer: str
    inputs: int = 0
    outputs: int = 0


@dataclass(frozen=True)
class Width:
    """Keep `kept` of a group's `total` channels (or attention heads)."""

    kept: int
    total: int
    cuts: tuple[Cut, ...]
    """A depthwise layer loses both inputs and outputs."""
    others: tuple[tuple[str, float], ...] = ()
    """The other nodes that the channels pass through, each with the share of its work that goes."""


@dataclass(frozen=True)
class Resolution:
    """Run these nodes on smaller images, resizing what enters and leaves them."""

    nodes: frozenset[str]
    before: Pair
    """The height and width of the first image that enters, in the source."""
    after: Pair

    def __str__(self) -> str:
        return " to ".join(f"{height} x {width}" for height, width in (self.before, self.after))


@dataclass(frozen=True)
class Merging:
    """Merge the most alike tokens of a transformer."""

    counts: tuple[tuple[str, int], ...]
    """The node that names each block, and how many tokens are merged away there."""
    tokens: int
    """How many there are at the start."""

    def __str__(self) -> str:
        lengths = accumulate((-count for _, count in self.counts), initial=self.tokens)
        return f"{next(lengths)} tokens merged to {', '.join(map(str, lengths))}"


@dataclass(frozen=True)
class Extras:
    """What a form costs beyond its factors."""

    moved: int = 0
    """How many values are copied between them, to be joined, flipped or put in order."""
    repeats: tuple[LayerShape, ...] = ()
    """Layers that take time but no storage, since they use a factor's weights again."""


class Form(Protocol):
    """A cheaper arrangement of one layer. It must be hashable."""

    def factors(self, shape: LayerShape) -> tuple[LayerShape, ...] | None:
        """The layers that replace one of this shape, or None if pruning has left no room for them."""

    def extras(self, shape: LayerShape) -> Extras:
        return Extras()


@dataclass(frozen=True)
class Sparse(Form):
    """The layer itself, with a share of its weights zero."""

    share: float
    two_of_four: bool = False
    """Whether the zeros are two of every four input channels, at each tap of each filter, as TensorRT wants them."""

    def factors(self, shape: LayerShape) -> tuple[LayerShape, ...] | None:
        return None if self.two_of_four and shape.weight_shape[1] % 4 else (shape,)

    def zeros_among(self, weights: int) -> int:
        return math.ceil(round(self.share * weights, 6))

    def __str__(self) -> str:
        return "2:4" if self.two_of_four else f"{self.share:.1%} zeros"


TWO_OF_FOUR = Sparse(0.5, two_of_four=True)


@dataclass(frozen=True)
class Region:
    """Run these nodes at this precision. The factors of a layer share its precision."""

    precision: Precision
    nodes: frozenset[str]


@dataclass(frozen=True)
class Algorithm:
    """Compute a layer, or those of its factors that allow it, in another way."""

    name: str

    @property
    def is_exact(self) -> bool:
        return self.name not in TILES


Setting = Drop | Width | Resolution | Form | Merging | Region | Algorithm


@dataclass(frozen=True)
class Choice:
    """One setting of one variable. Leaving a variable alone is always possible, and is never proposed."""

    variable: Variable
    technique: str
    setting: Setting
    damage: float
    """The expected `Objective.damage` of this choice alone, after recovery."""
    stated: bool = False
    """Whether the user asked for it outright. Its damage is then not the planner's to weigh, and no plan counts it."""

    @property
    def is_lossy(self) -> bool:
        return not (isinstance(self.setting, Algorithm) and self.setting.is_exact)

    def with_damage(self, damage: float) -> "Choice":
        return replace(self, damage=damage)


@dataclass(frozen=True)
class Plan:
    """At most one choice for each variable."""

    choices: tuple[Choice, ...] = ()

    def __iter__(self) -> Iterator[Choice]:
        return iter(self.choices)

    def of_kind(self, *kinds: Kind) -> tuple[Choice, ...]:
        return tuple(choice for choice in self if choice.variable.kind in kinds)

    @property
    def damage(self) -> float:
        return sum(choice.damage for choice in self if not choice.stated)

    @property
    def reshaping(self) -> Choice | None:
        return next(iter(self.of_kind(*RESHAPING)), None)

    @property
    def precisions(self) -> tuple[Precision, ...]:
        return tuple(dict.fromkeys(choice.setting.precision for choice in self if isinstance(choice.setting, Region)))

    @property
    def is_lossy(self) -> bool:
        return any(choice.is_lossy for choice in self)

    @property
    def is_two_of_four(self) -> bool:
        return any(choice.setting == TWO_OF_FOUR for choice in self)

    @property
    def settings(self) -> set[tuple[Variable, Setting]]:
        """What the plan does, whatever damage was expected of it."""
        return {(choice.variable, choice.setting) for choice in self}
