"""Recovery by least squares: each layer in turn learns to give the source's output from what it is now really fed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import onnx_ir as ir
import torch

from ..base.heap import make_way_for
from ..graph.layers import Layer, layer_of, layers_of, set_weights
from ..graph.marks import sparsity_of
from ..graph.values import name_of
from ..progress import track
from ..search.choices import Form
from ..search.fitting.balance import balanced
from ..search.fitting.problem import Factor, LayerProblem
from ..search.fitting.tables import table_of, table_problem
from ..search.statistics.observation import LayerStatistics
from ..search.statistics.patches import PatchMoments
from ..search.study import Study
from ..search.technique import FormTechnique
from ..search.trials import spread_over
from .solve import bias_step, weight_step
from .targets import Example, Target
from .walk import ROWS_PER_INPUT, Walk

Forms = Mapping[str, tuple[FormTechnique, Form]]

_SAMPLES_FOR_BIAS, _POSITIONS_FOR_BIAS = 192, 48_000
_NOISE_IN_DAMAGE = 0.02


class DryRunForms(ir.passes.InPlacePass):
    """Give layers their forms with seeded weights: the graph that `Refit` would build, to be timed."""

    def __init__(self, forms: Forms) -> None:
        super().__init__()
        self._forms = forms

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        for index, node in enumerate(list(model.graph)):
            if node.name in self._forms and (layer := layer_of(node) or table_of(node)):
                technique, form = self._forms[layer.name]
                if form.factors(layer.shape) is not None:
                    technique.rehearse(layer.shape, form).reseeded(index).replace(node)
        return ir.passes.PassResult(model, bool(self._forms))


class Refit(ir.passes.InPlacePass):
    """Give layers their forms, front to back, and let every layer after a change make up for it.

        source      x --> [ layer ] --> y
        compressed  x'--> [   ?   ] --> y     solve for the dense weights, then factorise those

    Errors therefore do not pile up: each layer sees those before it, and undoes what a linear map can.
    """

    def __init__(self, study: Study, forms: Forms, expected_damage: float = 0.0) -> None:
        """The more damage is expected, the coarser the arithmetic may be."""
        super().__init__()
        self._study, self._forms, self._expected_damage = study, forms, expected_damage

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        study = self._study
        changed = affected_nodes(model, study.model, self._forms)
        affected = changed - study.frozen
        for node in list(model.graph):
            if node.name in self._forms and (table := table_of(node)):
                technique, form = self._forms[table.name]
                technique.factorise(table_problem(study, table), form).replace(node)
        affected -= {name_of(node) for node in model.graph if sparsity_of(node)}  # Least squares would fill them in.
        if layers := [layer for layer in layers_of(model) if layer.name in affected]:
            study.probe.forget()
            with torch.no_grad():
                self._refit_all(Walk(study, model, changed, self._expected_damage), layers)
        return ir.passes.PassResult(model, bool(affected))

    def _refit_all(self, walk: Walk, layers: Sequence[Layer]) -> None:
        """A layer that needs no form keeps its new weights only if the damage at the outputs does not rise.

        Nearer to the source's values is not always better: a model trained to do without a block shrugs off its loss,
        and is harmed by a clumsy attempt to make up for it. In a deep model, a verdict stands for the next few layers.
        """
        layers = [layer for layer in layers if walk.knows(layer)]
        checked = set(spread_over([layer.name for layer in layers if layer.name not in self._forms]))
        damage, helps = None, True
        for layer in track(layers, "Refitting layers"):
            if layer.name in checked:
                fitting = self._problem(layer, walk)
                before = walk.damage() if damage is None else damage
                self._install(layer, *fitting)
                del fitting
                if not (helps := (damage := walk.damage()) <= before * (1 + _NOISE_IN_DAMAGE)):
                    set_weights(layer.node, layer.weight, layer.bias)
                    damage = before
            elif helps or layer.name in self._forms:
                self._install(layer, *self._problem(layer, walk))
                damage = None

    def _install(self, layer: Layer, target: Target, problem: LayerProblem, examples: Sequence[Example]) -> None:
        fitted, weight = None, problem.weight
        if layer.name in self._forms and self._forms[layer.name][1].factors(layer.shape) is not None:
            technique, form = self._forms[layer.name]
            fitted = technique.factorise(problem, form)
            assert fitted.dense is not None
            weight = fitted.dense
        shift = torch.zeros_like(problem.bias)
        if target.activation is not None:
            activation = partial(target.activated, self._study.probe.graph)
            shift = bias_step(Factor(layer.shape, weight, problem.bias_for(weight)), examples, activation)
        if fitted is None:
            set_weights(layer.node, weight.reshape(layer.shape.weight_shape).numpy(), (problem.bias + shift).numpy())
        else:
            balanced(fitted.shifted(shift), examples[0].inputs).replace(layer.node)

    def _problem(self, layer: Layer, walk: Walk) -> tuple[Target, LayerProblem, list[Example]]:
        """The dense weights that best give the source's output, and some of the batches that they were fitted to."""
        study = self._study
        target, samples, examples, held_out = walk.reach(layer)
        observed = study.statistics[target.source.name]
        if target.grid is not None:
            observed = replace(observed, mixing=None)  # It is between the source's positions.
        weight = torch.tensor(layer.weight).flatten(1)
        moments = PatchMoments(layer.shape, samples, ROWS_PER_INPUT[study.effort], study.seed, baseline=weight)
        kept: list[Example] = []
        for_bias = min(max(_POSITIONS_FOR_BIAS / layer.shape.positions, _SAMPLES_FOR_BIAS / 4), _SAMPLES_FOR_BIAS)
        for example in examples:
            moments.add(example.inputs, example.wanted, observed.mixing)
            if not kept or len(kept) * len(kept[0].inputs) < min(for_bias, samples / 2):
                kept.append(example)
        make_way_for(layer.weight.nbytes)
        cross = moments.cross() if moments.can_regress else None
        mean, bias = moments.mean(), moments.target_mean()
        statistics = LayerStatistics(mean, moments.covariance(), target.narrowed(observed.gradient), observed.mixing)
        problem = LayerProblem(layer.name, layer.shape, weight, bias, statistics)
        better = weight if cross is None else weight + weight_step(problem, cross, held_out)
        return target, replace(problem, weight=better, bias=problem.bias_for(better)), kept


def affected_nodes(model: ir.Model, source: ir.Model, forms: Collection[str] = ()) -> set[str]:
    """The nodes that are to get a form, differ from the source's, or follow one that does."""

    def reads(node: ir.Node) -> list[object]:
        return [value and (id(value.const_value) if value.is_initializer() else value.name) for value in node.inputs]

    original = {node.name: reads(node) for node in source.graph}
    affected: set[str] = set()
    for node in model.graph:
        follows = any(other.name in affected for other in node.predecessors())
        if follows or node.name in forms or reads(node) != original.get(node.name):
            affected.add(name_of(node))
    return affected
