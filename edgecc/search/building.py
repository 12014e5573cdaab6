"""Carrying out a plan, as ONNX passes in the order of the kinds of choice."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import cast

import onnx_ir as ir

from ..data.samples import Samples
from ..errors import EdgeccError
from ..graph.layers import layers_of
from ..graph.marks import origin_of, precision_of, set_algorithm
from ..kernels.blank import blank_layer
from .choices import Algorithm, Choice, Form, Kind, Plan
from .proposals import STRUCTURAL, Proposals
from .study import Study
from .technique import FormTechnique, GraphTechnique, PrecisionTechnique


class Builder:
    def __init__(self, study: Study, proposals: Proposals, select: Samples) -> None:
        self._study, self._proposals, self._select = study, proposals, select
        self._last_structure: tuple[object, ir.Model] | None = None

    def build(self, plan: Plan) -> ir.Model:
        return _run([*self._rewrites(plan, Kind.PRECISION), *self._algorithms(plan)], self._structure(plan))

    def rehearse(self, plan: Plan) -> ir.Model:
        """The graph that `build` would make, in a moment, with weights that are good for nothing but timing."""
        passes = self._rewrites(plan, Kind.BLOCK, Kind.WIDTH)
        if forms := self._forms(plan):
            from .recovery.refit import Rehearse

            passes.append(Rehearse(forms))
        for name, choices in _by_technique(plan.of_kind(Kind.PRECISION)):
            passes.append(cast(PrecisionTechnique, self._proposals.techniques[name]).rehearse(choices))
        return _run([*passes, *self._algorithms(plan)], self._study.model)

    def _structure(self, plan: Plan) -> ir.Model:
        """The float model after the structural choices and recovery. It is slow to make, so the last one is kept."""
        settings = Plan(plan.of_kind(*STRUCTURAL)).settings
        if not settings:
            return self._study.model
        if self._last_structure is None or self._last_structure[0] != settings:
            from .recovery.distil import Distil
            from .recovery.refit import Refit

            recovery = [Refit(self._study, self._forms(plan)), Distil(self._study, self._select)]
            passes = [*self._rewrites(plan, Kind.BLOCK, Kind.WIDTH), *recovery]
            self._last_structure = settings, _run(passes, self._study.model)
        return self._last_structure[1]

    def _rewrites(self, plan: Plan, *kinds: Kind) -> list[ir.passes.PassBase]:
        return [
            cast(GraphTechnique, self._proposals.techniques[name]).rewrite(choices)
            for name, choices in _by_technique(plan.of_kind(*kinds))
        ]

    def _forms(self, plan: Plan) -> dict[str, tuple[FormTechnique, Form]]:
        return {
            choice.variable.name: (
                cast(FormTechnique, self._proposals.techniques[choice.technique]),
                cast(Form, choice.setting),
            )
            for choice in plan.of_kind(Kind.FORM)
        }

    def _algorithms(self, plan: Plan) -> list[ir.passes.PassBase]:
        chosen = {each.variable.name: each.setting.name for each in plan if isinstance(each.setting, Algorithm)}
        return [MarkAlgorithms(self._study, chosen)] if chosen else []


class MarkAlgorithms(ir.passes.InPlacePass):
    """Give each layer, or those of its factors that the back end offers it for, the algorithm that was chosen."""

    def __init__(self, study: Study, algorithms: Mapping[str, str]) -> None:
        self._backend, self._algorithms = study.backend, algorithms

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        for layer in layers_of(model):
            algorithm = self._algorithms.get(origin_of(layer.node))
            if algorithm and algorithm in self._backend.algorithms(blank_layer(layer.shape, precision_of(layer.node))):
                set_algorithm(layer.node, algorithm)
        return ir.passes.PassResult(model, modified=True)


def _by_technique(choices: Sequence[Choice]) -> list[tuple[str, list[Choice]]]:
    ordered = sorted(choices, key=lambda choice: (choice.variable.kind, choice.technique))
    return [(name, list(group)) for name, group in groupby(ordered, key=lambda choice: choice.technique)]


def _run(passes: Sequence[ir.passes.PassBase], model: ir.Model) -> ir.Model:
    if not passes:
        return model
    try:
        return ir.passes.PassManager(passes)(model.clone()).model
    except ir.passes.PassError as error:
        # The manager wraps whatever a pass raises, but an unreadable photo or a full disk is no fault of the pass.
        cause: BaseException | None = error
        while isinstance(cause, ir.passes.PassError):
            cause = cause.__cause__
        if isinstance(cause, EdgeccError | OSError | MemoryError):
            raise cause from None
        raise
