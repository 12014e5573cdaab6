"""The pass protocols. No pass decides for itself: it proposes choices, and carries out those that the planner takes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias, runtime_checkable

if TYPE_CHECKING:
    import onnx_ir as ir
    from torch import Tensor

    from ..arrays import Array
    from ..graph.layers import LayerShape
    from .choices import Choice, Form, Kind
    from .fitting.problem import Fitted, LayerProblem
    from .study import Study

    Affines: TypeAlias = Mapping[str, tuple[Tensor, Tensor]]
    """By layer name: a gain and then a shift, for each channel."""


class Technique(Protocol):
    """Constructed once for each compilation, so it may keep what it learned while proposing.

    A class that sets `opt_in = True` proposes only when `--passes` names it.
    """

    name: str
    kind: Kind

    def __init__(self, study: Study) -> None: ...

    def propose(self) -> Iterable[Choice]:
        """Every choice worth pricing, with its estimated damage."""

    def trial(self, choice: Choice) -> float:
        """The damage of this choice alone, measured. The planner asks for the choices that it is about to take."""


class GraphTechnique(Technique, Protocol):
    """A technique that edits the graph itself: it sets blocks, widths, the resolution, tokens or precisions."""

    def rewrite(self, choices: Sequence[Choice]) -> ir.passes.PassBase:
        """A pass that applies the choices to a clone of the study's model, after those of earlier kinds.

        That of a reshaping choice is also run to price it, so it must be quick, and need no samples.
        """


class PrecisionTechnique(GraphTechnique, Protocol):
    def rehearse(self, choices: Sequence[Choice]) -> ir.passes.PassBase:
        """The same kernels as `rewrite` gives, at once, with careless scales: for timing a plan before building it."""


BinaryTrainer: TypeAlias = "Callable[[ir.Model, Sequence[str], Sequence[str], Affines, Affines], dict[str, Array]]"
"""`training.binary.train_binary`, with the user's training options filled in."""


@runtime_checkable
class BinaryTechnique(PrecisionTechnique, Protocol):
    def binarise(self, choices: Sequence[Choice], train: BinaryTrainer) -> ir.passes.PassBase:
        """A pass that makes the chosen layers binary, and has them trained. That of `rewrite` follows it."""


@runtime_checkable
class AlgorithmTechnique(PrecisionTechnique, Protocol):
    """One with algorithms for its layers that are not exact. Each has effect only where its layer is in INT8."""

    def propose_algorithms(self) -> Iterable[Choice]:
        """Those that the back end offers, with the damage that each adds to that of the precision."""

    def fit_algorithms(self) -> ir.passes.PassBase:
        """A pass that gives the layers which are marked with them what else they need. A dry run leaves it out."""


class FormTechnique(Technique, Protocol):
    """A technique that replaces one layer at a time. Recovery calls it front to back, with each layer's real inputs."""

    def factorise(self, problem: LayerProblem, form: Form) -> Fitted:
        """The weights of the form's factors that best solve the problem."""

    def rehearse(self, shape: LayerShape, form: Form) -> Fitted:
        """The same steps as `factorise` gives, at once, with seeded weights: for timing a plan before fitting it."""


Pruner: TypeAlias = "Callable[[float, Study], ir.passes.PassBase]"
"""Called once a round, with the share of the way that should then be done and a study of the model as it stands."""


@runtime_checkable
class PruningTechnique(Technique, Protocol):
    """A technique whose choices can be reached in rounds, with training between them."""

    def gradually(self, choices: Sequence[Choice]) -> Pruner:
        """A pass that narrows the study's model also narrows any other of its shapes, with no compensation."""
