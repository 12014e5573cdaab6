import numpy as np
import pytest

from edgecc.graph.layers import layers_of
from edgecc_passes.depth import DropBlocks
from edgecc_passes.depth.merge import MergeLinearLayers
from tests.support.graphs import assert_same_outputs, op_counts
from tests.support.networks import Network
from tests.support.studies import study_of


def proposed(model, **settings):
    study = study_of(model, **settings)
    technique = DropBlocks(study)
    return study, technique, {choice.variable.name: choice for choice in technique.propose()}


def rewritten(study, technique, *choices):
    return technique.rewrite(choices)(study.model.clone()).model


def residual_network(*scales):
    net = Network()
    stream = net.layer("x", 8, "stem")
    for index, scale in enumerate(scales):
        branch = net.conv(net.layer(stream, 8, f"inner{index}", size=3), 8, f"outer{index}", scale=scale)
        stream = net.op("Relu", net.op("Add", branch, stream, name=f"sum{index}"))
    return net.model(net.conv(stream, 2))


def test_a_branch_that_adds_nothing_goes_with_its_sum_and_its_relu():
    study, technique, choices = proposed(residual_network(1, 0, 0))
    assert choices["sum1"].damage == choices["sum2"].damage == 0 < choices["sum0"].damage
    model = rewritten(study, technique, choices["sum1"], choices["sum2"])
    assert op_counts(model) == {"Conv": 4, "Relu": 3, "Add": 1}
    assert {"inner1", "outer1", "sum1"} < choices["sum1"].setting.nodes
    assert_same_outputs(study.model, model)


def test_a_trial_measures_a_drop_on_other_samples_too():
    _, technique, choices = proposed(residual_network(1))
    assert 0 < abs(technique.trial(choices["sum0"]) / choices["sum0"].damage - 1) < 0.2


def test_a_constant_branch_is_replaced_by_its_mean():
    net = Network()
    stream = net.layer("x", 8)
    branch = net.conv(stream, 8, "branch", weight=net.constant(np.zeros((8, 8, 1, 1))))
    study, technique, choices = proposed(
        net.model(net.conv(net.op("Relu", net.op("Add", stream, branch, name="sum")), 2))
    )
    assert choices["sum"].setting.nodes == {"branch"}
    assert_same_outputs(study.model, rewritten(study, technique, choices["sum"]))


def test_a_projection_shortcut_stays_and_a_sum_that_is_an_output_keeps_its_name():
    net = Network()
    net.op("Add", net.conv("x", 8, "shortcut"), net.conv(net.layer("x", 8, size=3), 8, scale=0), name="y")
    study, technique, choices = proposed(net.model("y"))
    model = rewritten(study, technique, choices["y"])
    assert [layer.name for layer in layers_of(model)] == ["shortcut"]
    assert_same_outputs(study.model, model)


def test_a_transformer_drops_attention_and_feed_forward_halves_apart():
    net = Network((1, 5, 16))
    quiet = net.encoder(net.encoder("x", 5, 16, 2, fused=True), 5, 16, 2, fused=False, scale=1e-7)
    study, technique, choices = proposed(net.model(net.op("Tanh", quiet)))
    assert [choice.damage < 1e-9 for choice in choices.values()] == [False, False, True, True]
    model = rewritten(study, technique, *list(choices.values())[2:])
    assert op_counts(model)["Softmax"] == op_counts(model)["Gelu"] == 1
    assert_same_outputs(study.model, model)


def test_a_block_with_a_kept_layer_is_not_offered():
    assert list(proposed(residual_network(1, 1), frozen=frozenset({"inner0"}))[2]) == ["sum1"]


def test_layers_that_a_drop_brings_together_are_merged():
    net = Network()
    stream = net.conv("x", 8, size=3)
    summed = net.op("Add", stream, net.conv(net.layer(stream, 4), 8, scale=0), name="sum")
    study, technique, choices = proposed(net.model(net.conv(summed, 4)))
    model = rewritten(study, technique, choices["sum"])
    assert op_counts(model) == {"Conv": 1}
    assert_same_outputs(study.model, model)


def test_the_sources_own_adjacent_layers_merge_only_when_chosen():
    net = Network((2, 16))
    study, technique, choices = proposed(net.model(net.dense(net.dense("x", 16, 32), 32, 4)))
    (choice,) = choices.values()
    model = rewritten(study, technique, choice)
    assert choice.damage == 0 and op_counts(model) == {"Gemm": 1}
    assert choice.setting.nodes.isdisjoint(node.name for node in model.graph)
    assert op_counts(rewritten(study, technique)) == {"Gemm": 2}
    assert_same_outputs(study.model, model)


@pytest.mark.parametrize(
    ("first", "second", "inner", "layers"),
    [
        ((1, ""), (3, "<strides=[2,1], dilations=[1,2]>"), 8, 1),
        ((3, "<strides=[2,2], pads=[0,1,2,1]>"), (1, ""), 8, 1),
        ((1, ""), (3, "<pads=[1,1,1,1]>"), 8, 2),  # the padding would take on the first layer's bias
        ((1, ""), (1, ""), 1, 2),  # a bottleneck is cheaper as it is
    ],
)
def test_merging_is_exact_and_only_done_where_it_saves_work(first, second, inner, layers):
    net = Network()
    between = net.op(f"Conv{first[1]}", "x", net.normal(inner, 3, first[0], first[0]), net.normal(inner))
    source = net.model(net.op(f"Conv{second[1]}", between, net.normal(4, inner, second[0], second[0]), net.normal(4)))
    merged = MergeLinearLayers()(source.clone()).model
    assert op_counts(merged) == {"Conv": layers}
    assert_same_outputs(source, merged)
