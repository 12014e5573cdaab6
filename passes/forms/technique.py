"""The part of a form's technique that does not depend on the form: proposals, trials and dry runs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import Any, Generic, TypeVar, cast
from weakref import WeakKeyDictionary

from edgecc.base.memo import Memo
from edgecc.base.options import Effort
from edgecc.graph.layers import Layer, LayerShape, layers_of
from edgecc.progress import track
from edgecc.search.choices import Choice, Form, Kind, Variable
from edgecc.search.fitting.problem import Fitted, LayerProblem, seeded_weight, with_form
from edgecc.search.statistics.observation import LayerStatistics
from edgecc.search.study import Study
from edgecc.search.trials import spread_over

F = TypeVar("F", bound=Form)
T = TypeVar("T")

_MOST_WEIGHTS, _TYPICAL_WEIGHTS = 2**24, 2**20
_ROUNDS = {Effort.QUICK: 32, Effort.NORMAL: 80, Effort.THOROUGH: 200}
# What a form may keep of a layer's weights. The steps are even in the logarithm, as damage roughly is.
_SMALLEST_SHARE, _LARGEST_SHARE, _STEPS = 0.06, 0.85, 14
_EXACT_SHARE = 1e-5
_FINEST_STEP = 4

# A layer's measured damage over its estimated, found by the first technique to need it.
_scales: WeakKeyDictionary[LayerStatistics, float] = WeakKeyDictionary()


class LayerTechnique(ABC, Generic[F]):
    name: str
    kind = Kind.FORM
    criterion = ""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._layers = {layer.name: layer for layer in layers_of(study.model)}
        self.carried: dict[str, Any] = {}
        """By layer name, whatever one fit leaves for the next to start from. Nothing else may pass between fits."""
        self._memos: dict[str, Memo] = {}
        self._last_scale: float | None = None
        self._unmeasured: set[str] = set()

    @abstractmethod
    def suits(self, shape: LayerShape) -> bool:
        """Whether the form applies to an ungrouped layer of this shape."""

    @abstractmethod
    def estimate(self, problem: LayerProblem) -> Mapping[F, float]:
        """The forms worth pricing, each with the damage expected of a finished fit."""

    @abstractmethod
    def fit(self, problem: LayerProblem, form: F, rounds: int) -> Fitted:
        """A form that has no closed solution takes this many rounds of polishing."""

    def propose(self) -> Iterator[Choice]:
        layers = [layer for layer in self._layers.values() if layer.shape.groups == 1 and self.suits(layer.shape)]
        layers = [each for each in layers if each.name not in self.study.frozen and each.name in self.study.statistics]
        unscaled = [layer.name for layer in layers if self.study.statistics[layer.name] not in _scales]
        self._unmeasured = set(unscaled) - set(spread_over(unscaled))
        for layer in track(layers, f"Proposing {self.name} forms"):
            yield from self.choices(layer, self.problem(layer))

    def choices(self, layer: Layer, problem: LayerProblem) -> list[Choice]:
        """The estimates, scaled by one measurement: statistics rank errors better than they size them.

        In a deep model, some layers take the scale of the one before.
        """
        known = _scales.get(problem.statistics, self._last_scale if layer.name in self._unmeasured else None)

        def estimated() -> tuple[dict[F, float], float | None]:
            damages = dict(self.estimate(problem))
            if known is not None or not damages:
                return damages, None
            return damages, self._scale(layer, problem, list(damages)[len(damages) // 2])

        damages, found = self._step(layer.name, ("estimate", known is None), estimated)
        if found is not None:
            _scales[problem.statistics] = found
        if (scale := known if found is None else found) is None:
            return []
        self._last_scale, variable = scale, Variable(Kind.FORM, layer.name)
        return [Choice(variable, self.name, form, max(damage, 0.0) * scale) for form, damage in damages.items()]

    def _scale(self, layer: Layer, problem: LayerProblem, form: F) -> float:
        fitted, statistics = self.fit(problem, form, rounds=0), problem.statistics
        assert fitted.dense is not None
        # The floor stops a form that happens to be exact from scaling all the others by its rounding error.
        whole = statistics.gradient.diagonal() @ problem.weight.square() @ statistics.covariance.variance[0]
        floor = _EXACT_SHARE * float(whole) + 1e-30
        return (self.measure(layer, fitted) + floor) / (problem.damage(fitted.dense) + floor)

    def _step(self, name: str, facts: object, compute: Callable[[], T]) -> T:
        """A step through the cache. It depends on the layer's steps before it, by way of what they carried over."""
        self._memos[name] = self._memos.get(name, self._memo.within(name)).within(facts)
        result, self.carried[name] = self._memos[name].recall(lambda: (compute(), self.carried.get(name)))
        return result

    @cached_property
    def _memo(self) -> Memo:
        study = self.study
        settings = (
            study.precisions,
            study.channel_step,
            study.sparsity,
            study.size_limited,
            type(study.backend.plugin).__name__,
        )
        return study.memo.within(self.name, self.criterion, settings)

    def problem(self, layer: Layer) -> LayerProblem:
        return LayerProblem.of(layer, self.study.statistics[layer.name])

    def trial(self, choice: Choice) -> float:
        layer, form = self._layers[choice.variable.name], cast("F", choice.setting)

        def tried() -> float:
            problem = self.problem(layer)
            return self.measure(layer, self.fit(problem, form, self._rounds(problem) // 2))

        return self._step(layer.name, ("trial", form), tried)

    def measure(self, layer: Layer, fitted: Fitted) -> float:
        model = with_form(self.study.model, layer.name, fitted, self.name)
        return self.study.probe.damage(model, start=layer.name)

    def factorise(self, problem: LayerProblem, form: Form) -> Fitted:
        """It carries nothing over, so that a plan comes out the same whatever was built before it."""
        carried = self.carried.get(problem.name)
        memo = self._memo.within(problem, form, carried)
        fitted = memo.recall(lambda: self.fit(problem, cast("F", form), self._rounds(problem)))
        self.carried[problem.name] = carried
        return fitted

    def _rounds(self, problem: LayerProblem) -> int:
        # A small layer matters as much as a large one, and its rounds cost next to nothing.
        scale = min(max(math.sqrt(_TYPICAL_WEIGHTS / problem.weight.numel()), 0.6), 3)
        return round(scale * _ROUNDS[self.study.effort])

    def rehearse(self, shape: LayerShape, form: Form) -> Fitted:
        shapes = factors_of(form, shape)
        return Fitted.chain(shapes, [seeded_weight(each) for each in shapes])

    def ladder(self, shape: LayerShape, form_at: Callable[[int], F]) -> list[F]:
        """Forms at ranks on the device's step, from a sliver of the layer's weights to nearly all of them."""
        whole, step = weights_in([shape]), self.study.channel_step
        shares = {}
        # A factor's inputs cost what they are, so below two steps a finer rank still pays in the layer that reads it.
        fine = min(step, _FINEST_STEP)
        for rank in chain(range(fine, 2 * step, fine), range(2 * step, whole, step)):
            factors = (form := form_at(rank)).factors(shape)
            if factors is None or weights_in(factors) > _LARGEST_SHARE * whole:
                break
            shares[form] = weights_in(factors) / whole
        # A layer that is nearly all storage, as a classifier's first dense layer is, can often lose far more.
        smallest = _SMALLEST_SHARE / (4 if shape.positions == 1 else 1)
        wanted = (smallest * (_LARGEST_SHARE / smallest) ** (index / (_STEPS - 1)) for index in range(_STEPS))
        nearest = (min(shares, key=lambda form: abs(math.log(shares[form] / share))) for share in wanted)
        return list(dict.fromkeys(nearest)) if shares else []


def factors_of(form: Form, shape: LayerShape) -> tuple[LayerShape, ...]:
    factors = form.factors(shape)
    assert factors is not None, "only forms that have room are fitted"
    return factors


def has_window(shape: LayerShape) -> bool:
    """Whether a layer slides a k x k window, and is small enough for its kernel to be whitened."""
    return shape.window.taps > 1 and shape.positions > 1 and weights_in([shape]) <= _MOST_WEIGHTS


def weights_in(shapes: Iterable[LayerShape]) -> int:
    return sum(math.prod(shape.weight_shape) for shape in shapes)


def mixing_input(shape: LayerShape, channels: int) -> LayerShape:
    """The 1x1 layer that takes a layer's input to this many channels."""
    return LayerShape(shape.in_channels, channels, shape.input_size, batch=shape.batch, dense=shape.dense)


def mixing_output(shape: LayerShape, channels: int) -> LayerShape:
    """The 1x1 layer that makes a layer's output from this many channels."""
    return LayerShape(channels, shape.out_channels, shape.output_size, batch=shape.batch, dense=shape.dense)
