from collections import Counter

import numpy as np
import pytest
import torch

from edgecc.graph.in_torch.graph import TorchGraph
from edgecc.graph.layers import layers_of, set_weights
from edgecc.recovery import walk as refit_walk
from edgecc.recovery.refit import Refit
from edgecc.search.fitting.balance import apply, balanced
from edgecc.search.fitting.problem import Factor, LayerProblem
from edgecc_passes.depth import DropBlocks
from edgecc_passes.factorise.cp import CP, FactorizeCP
from edgecc_passes.prune import PruneChannels
from tests.support.graphs import normalised, seeded_weights
from tests.support.layers import (
    correlated_samples,
    fresh_damage,
    one_convolution,
    residual_network,
    study_of,
    weights_of,
)


def spoiled(source, name="stem"):
    """A clone in which one layer's outputs have the wrong gains."""
    model = source.clone()
    (layer,) = (layer for layer in layers_of(model) if layer.name == name)
    gains = np.linspace(0.5, 1.5, len(layer.bias), dtype=np.float32)
    set_weights(layer.node, layer.weight * gains[:, None, None, None], layer.bias * gains)
    return model


def test_refitting_the_whole_beats_factorising_each_layer_alone():
    study = study_of(residual_network(blocks=3), 192)
    technique, names = FactorizeCP(study), [f"{part}{block}" for block in range(3) for part in ("first", "second")]
    alone = study.model.clone()
    for layer in layers_of(alone):
        if layer.name in names:
            technique.factorise(LayerProblem.of(layer, study.statistics[layer.name]), CP(16)).replace(layer.node)
    together = Refit(study, dict.fromkeys(names, (technique, CP(16))))(study.model.clone()).model
    assert fresh_damage(study.model, together) < 0.85 * fresh_damage(study.model, alone)


def test_later_layers_make_up_for_a_frozen_one_and_earlier_ones_are_left():
    study = study_of(residual_network(blocks=2), frozen=frozenset({"first1"}))
    model = spoiled(study.model, "first1")
    before, weights = fresh_damage(study.model, model), weights_of(model)
    Refit(study, {})(model)
    assert fresh_damage(study.model, model) < 0.1 * before
    changed = {name for name, weight in weights_of(model).items() if not np.array_equal(weight, weights[name])}
    assert changed <= {"second1", "head"}


def test_a_branch_makes_up_for_its_shortcut():
    study = study_of(residual_network(blocks=1), 192, frozen=frozenset({"stem", "head"}))
    model = spoiled(study.model)
    before = fresh_damage(study.model, model)
    assert fresh_damage(study.model, Refit(study, {})(model).model) < 0.7 * before


@pytest.mark.parametrize("technique", [PruneChannels, DropBlocks])
def test_refitting_mends_a_model_whose_structure_has_changed(technique):
    study = study_of(residual_network(blocks=2), 192, channel_step=4)
    made = technique(study)
    choices = list({choice.variable: choice for choice in made.propose()}.values())
    model = made.rewrite(choices[:2])(study.model.clone()).model
    before = fresh_damage(study.model, model)
    assert fresh_damage(study.model, Refit(study, {})(model).model) < 0.97 * before


def test_a_squeezed_layer_keeps_its_mean_activation():
    source = normalised(
        "g (float[1,16,8,8] x) => (y) { [layer] a = Conv(x, w, b)  y = Relu(a) }",
        w=seeded_weights(32, 16, 3, 3),
        b=-np.ones(32),
    )
    study = study_of(source)
    (batch,) = correlated_samples(source, 64, seed=1).batches(64)
    technique, plain = FactorizeCP(study), source.clone()
    (layer,) = layers_of(plain)
    technique.factorise(LayerProblem.of(layer, study.statistics["layer"]), CP(12)).replace(layer.node)
    refitted = Refit(study, {"layer": (technique, CP(12))})(source.clone()).model
    wanted, shrunk, got = (float(TorchGraph(each).run(batch)["y"].mean()) for each in (source, plain, refitted))
    assert shrunk < 0.9 * wanted
    assert got == pytest.approx(wanted, rel=0.04)


def test_a_refit_that_raises_the_damage_is_undone(monkeypatch):
    study = study_of(residual_network(blocks=1))
    model = spoiled(study.model)
    weights = weights_of(model)
    monkeypatch.setattr("edgecc.recovery.refit.weight_step", lambda problem, *_: torch.ones_like(problem.weight))
    for name, weight in weights_of(Refit(study, {})(model).model).items():
        np.testing.assert_array_equal(weight, weights[name])


def test_an_unchanged_model_is_left_alone():
    study = study_of(residual_network(blocks=1))
    assert not Refit(study, {})(study.model.clone()).modified


@pytest.mark.parametrize("count", [1, 2, 5])
def test_very_few_samples_still_give_a_working_layer(count):
    study = study_of(one_convolution(seeded_weights(8, 6, 3, 3)), count)
    model = Refit(study, {"layer": (FactorizeCP(study), CP(24))})(study.model.clone()).model
    assert fresh_damage(study.model, model) < 0.02 * fresh_damage(study.model, one_convolution(np.zeros((8, 6, 3, 3))))


def counted_runs(study, monkeypatch):
    """For each convolution, how many samples a refit takes through it."""
    runs, step = Counter(), TorchGraph.step
    assert study.statistics
    monkeypatch.setattr(refit_walk.Walk, "damage", lambda walk: 0.0)

    def counting(self, node, inputs):
        runs[node] += len(inputs[0]) * (node.op_type == "Conv")
        return step(self, node, inputs)

    monkeypatch.setattr(TorchGraph, "step", counting)
    Refit(study, {})(spoiled(study.model))
    return runs


def test_each_sample_passes_each_layer_once_however_deep_the_model(monkeypatch):
    assert max(counted_runs(study_of(residual_network(blocks=5), 64), monkeypatch).values()) == 64


def test_no_more_samples_are_held_than_memory_allows(monkeypatch):
    study = study_of(residual_network(blocks=1), 64, frozen=frozenset({"head"}))
    two_maps_in_two_models = 2 * 2 * 16 * 6 * 6 * 4
    monkeypatch.setattr(refit_walk, "_FRONTIER_BYTES", 20 * two_maps_in_two_models)
    assert max(counted_runs(study, monkeypatch).values()) <= 32


def test_balancing_levels_inner_channels_and_keeps_the_function():
    study = study_of(one_convolution(seeded_weights(16, 16, 3, 3)))
    problem = LayerProblem.of(layers_of(study.model)[0], study.statistics["layer"])
    fitted = FactorizeCP(study).factorise(problem, CP(16))
    first, depthwise, last = fitted.steps
    uneven = torch.logspace(-1.5, 1.5, 16).view(-1, 1, 1, 1)
    steps = Factor(first.shape, first.weight * uneven), Factor(depthwise.shape, depthwise.weight / uneven), last
    inputs = torch.tensor(next(correlated_samples(study.model, 32).batches(32))["x"])

    def values(factors):
        found = [inputs[:, 0]]
        for factor in factors:
            found.append(apply(factor, found[-1]))
        return found[1:]

    after = values(balanced(type(fitted)(steps), inputs).steps)
    np.testing.assert_allclose(after[-1], values(steps)[-1], atol=1e-3)
    for inner in after[:-1]:
        ranges = inner.abs().amax(dim=(0, 2, 3))
        assert ranges.max() < 3 * ranges.min()


def test_a_deeper_model_looks_ahead_to_its_outputs_no_more_often(monkeypatch):
    monkeypatch.setattr("edgecc.search.trials.MOST_TRIALS", 3)
    looks, damage = Counter(), refit_walk.Walk.damage
    for blocks in (3, 6):
        monkeypatch.setattr(refit_walk.Walk, "damage", lambda walk, key=blocks: looks.update([key]) or damage(walk))
        study = study_of(residual_network(blocks))
        before = fresh_damage(study.model, model := spoiled(study.model))
        assert fresh_damage(study.model, Refit(study, {})(model).model) < 0.5 * before
    assert 0 < looks[6] <= looks[3]


def test_few_samples_are_held_out_where_each_is_large(monkeypatch):
    study = study_of(residual_network(blocks=1), 192, frozen=frozenset({"head"}))
    monkeypatch.setattr(refit_walk, "_FRONTIER_BYTES", 4 * 2 * 2 * 16 * 6 * 6 * 4)
    monkeypatch.setattr(refit_walk, "_LARGEST_BATCH", 1)
    assert max(counted_runs(study, monkeypatch).values()) <= 8
