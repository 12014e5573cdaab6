import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from edgecc.graph.layers import LayerShape, Window, layers_of, set_weights
from edgecc.search.fitting.problem import LayerProblem
from edgecc.search.statistics import patches as statistics_patches
from edgecc.search.statistics.patches import PatchMoments
from tests.support.graphs import normalised, seeded_weights
from tests.support.layers import fresh_damage, one_convolution, study_of

pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))
windows = st.builds(Window, pairs, pairs, pairs, st.tuples(*4 * [st.integers(0, 2)]))


def images(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).cumsum(2) + 30


def patches_of(inputs, window):
    top, left, bottom, right = window.pads
    padded = functional.pad(inputs, (left, right, top, bottom))
    return functional.unfold(padded, window.size, window.dilations, 0, window.strides).mT.flatten(0, 1).double()


@given(windows, st.sampled_from([1, 2, 4]))
def test_streamed_moments_are_those_of_all_the_patches(window, groups):
    inputs = images(12, 4, 9, 8)
    moments = PatchMoments(LayerShape(4, 4, (9, 8), window, groups), samples=12)
    for batch in inputs.split(5):
        moments.add(batch)
    patches = patches_of(inputs, window)
    np.testing.assert_allclose(moments.mean(), patches.mean(dim=0), atol=1e-4)
    for matrix, part in zip(moments.covariance(caution=0).matrix, patches.chunk(groups, dim=1), strict=True):
        expected = torch.atleast_2d(part.T.cov(correction=0))
        np.testing.assert_allclose(matrix, expected, atol=1e-4 * expected.max())


@pytest.mark.parametrize("widest", [5000, 100], ids=["as a matrix", "as samples"])
def test_a_wide_covariance_multiplies_and_solves_alike_in_either_form(widest, monkeypatch):
    monkeypatch.setattr(statistics_patches, "WIDEST_FULL", widest)
    window, inputs = Window((3, 3)), images(40, 50, 7, 7)
    moments = PatchMoments(LayerShape(50, 4, (7, 7), window), samples=40)
    moments.add(inputs)
    covariance, weight = moments.covariance(caution=0.05), torch.tensor(seeded_weights(4, 450)).float()
    expected = weight.double() @ patches_of(inputs, window).T.cov()
    assert (covariance.times(weight) - expected).norm() < 0.02 * expected.norm()
    np.testing.assert_allclose(covariance.solve(covariance.times(weight)), weight, atol=2e-3)
    np.testing.assert_allclose(covariance.among(torch.arange(450))[0].diagonal(), covariance.variance[0], rtol=1e-4)


@pytest.mark.parametrize("flattened", [False, True])
def test_a_layer_with_far_more_inputs_than_samples_still_learns_how_they_go_together(flattened, monkeypatch):
    monkeypatch.setattr(statistics_patches, "WIDEST_FULL", 100)
    shape = LayerShape(294, 4, dense=True, pixels=49) if flattened else LayerShape(6, 4, (7, 7), Window((7, 7)))
    inputs = images(4030, 6, 7, 7)
    moments = PatchMoments(shape, samples=30)
    moments.add(inputs[:30].flatten(1) if flattened else inputs[:30])
    truth = inputs[30:].flatten(1).T.cov()
    estimate, plain = moments.covariance().among(torch.arange(294))[0], inputs[:30].flatten(1).T.cov()
    assert (estimate - truth).norm() < 0.75 * (plain - truth).norm()


def test_blending_positions_leaves_a_linear_relation_exact():
    inputs, weight = images(64, 3, 4, 4), torch.tensor(seeded_weights(5, 3)).float()
    moments = PatchMoments(LayerShape(3, 5, (4, 4)), samples=64)
    targets = functional.conv2d(inputs, weight[:, :, None, None]) + 7
    moments.add(inputs, targets, mixing=torch.eye(16) + torch.tensor(seeded_weights(16, 16)).float().abs())
    cross = moments.cross(caution=0)
    np.testing.assert_allclose(moments.covariance(caution=0).solve(cross)[0], weight, atol=2e-3)
    np.testing.assert_allclose(moments.target_mean() - weight @ moments.mean(), 7, rtol=1e-4)


def pooled_network():
    text = """g (float[1,6,6,6] x) => (y) {
        [layer] a = Conv<pads=[1,1,1,1]>(x, w)  b = GlobalAveragePool(a)  c = Flatten(b)  y = Gemm<transB=1>(c, v) }"""
    return normalised(text, w=seeded_weights(8, 6, 3, 3), v=seeded_weights(5, 8))


@pytest.mark.parametrize(
    "make",
    [
        lambda: one_convolution(seeded_weights(8, 6, 3, 3), "strides=[2,2]"),
        lambda: one_convolution(seeded_weights(8, 6, 3, 3), size=(20, 20)),
        lambda: one_convolution(seeded_weights(8, 1, 3, 3), groups=8),
        lambda: normalised("g (float[3,12] x) => (y) { [layer] y = Gemm<transB=1>(x, w) }", w=seeded_weights(8, 12)),
        pooled_network,
    ],
    ids=["strided", "many positions", "depthwise", "dense", "before a global pool"],
)
def test_predicted_damage_is_near_the_measured(make):
    source = make()
    model = source.clone()
    layer = layers_of(model)[0]
    problem = LayerProblem.of(layer, study_of(source, 160).statistics["layer"])
    wrong = problem.weight + 0.1 * torch.tensor(seeded_weights(*problem.weight.shape, seed=1)).float()
    set_weights(layer.node, wrong.view(layer.weight.shape).numpy(), problem.bias_for(wrong).numpy())
    assert problem.damage(wrong) == pytest.approx(fresh_damage(source, model), rel=0.3)


def test_a_layer_that_the_objective_cannot_see_does_no_damage():
    text = "g (float[1,4] x) => (y, best) { y = Relu(x)  [layer] z = Gemm(x, w)  best = ArgMax<axis=1>(z) }"
    study = study_of(normalised(text, w=seeded_weights(4, 4)))
    assert study.statistics["layer"].damage(torch.ones(4, 4)) < 1e-9


def test_a_covariance_summed_in_integers_gives_the_same_regression(monkeypatch):
    inputs = (images(120, 50, 7, 7) - 30).relu() * torch.logspace(-3, 3, 50)[:, None, None]
    inputs[:, 0] = 2.0
    shape = LayerShape(50, 4, (7, 7), Window((3, 3)))
    targets = functional.conv2d(inputs, torch.tensor(seeded_weights(4, 50, 3, 3)).float())

    def moments(in_integers):
        monkeypatch.setattr(statistics_patches, "suits_int8", lambda *_: in_integers)
        found = PatchMoments(shape, samples=120)
        for batch in zip(inputs.split(40), targets.split(40), strict=True):
            found.add(*batch)
        return found.cross(), found.covariance().matrix[0]

    (cross, matrix), (exact_cross, exact) = moments(True), moments(False)
    spread = exact.diagonal().sqrt()
    assert 0 < ((matrix - exact) / spread / spread[:, None]).abs().max() < 0.03
    assert (cross - exact_cross).norm() < 0.01 * exact_cross.norm()
