import json
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest
import torch
from scipy.ndimage import gaussian_filter

import edgecc
from edgecc.data.samples import Samples
from edgecc.driver.building import Builder
from edgecc.errors import InputError
from edgecc.graph.analysis.positions import keeps_positions
from edgecc.graph.layers import layers_of
from edgecc.graph.reference import Reference
from edgecc.graph.values import shape_of
from edgecc.graph.verifier import violations
from edgecc.search.choices import Plan, Resolution
from edgecc.search.proposals import Proposals
from edgecc_passes.resolution import LowerResolution
from edgecc_passes.resolution.shrinking import Shrink
from tests.support.graphs import op_counts, seeded_inputs
from tests.support.networks import Network
from tests.support.studies import study_of


def strided(net, x, channels):
    weight = net.normal(channels, net.channels[x], 3, 3, scale=1 / 3 / net.channels[x] ** 0.5)
    return net.op("Relu", net.op("Conv<strides=[2,2], pads=[1,1,1,1]>", x, weight, channels=channels))


def pooled(net, x):
    return net.dense(net.op("Flatten", net.op("GlobalAveragePool", x)), net.channels[x], 5)


def classifier(side=32, width=16):
    net = Network((1, 3, side, side))
    x = strided(net, "x", width)
    x = net.op("Add", x, net.squeeze_excite(net.layer(x, width, "inner", size=3)))
    return net.model(pooled(net, net.layer(strided(net, x, 2 * width), 2 * width, size=3)))


def shuffling(side):
    """Its features pass through a channel shuffle, and then through dense layers by pixel."""
    net = Network((1, 3, side, side))
    x = net.op("Reshape", net.layer("x", 8, size=3), [1, 2, 4, side, side])
    x = net.op("Reshape", net.op("Transpose<perm=[0,2,1,3,4]>", x), [1, 8, side, side])
    rows = net.op("LayerNormalization", net.op("Transpose<perm=[0,2,3,1]>", x), net.normal(8), net.normal(8))
    rows = net.op("Transpose<perm=[0,3,1,2]>", net.dense(net.op("Gelu", net.dense(rows, 8, 16)), 16, 8), channels=8)
    return net.model(pooled(net, net.op("Add", x, rows)))


def pyramid(side=32):
    """A map of results, from two levels that are joined."""
    net = Network((1, 3, side, side))
    fine = net.layer(strided(net, "x", 16), 16, size=3)
    coarse = net.op("Resize", strided(net, fine, 16), np.zeros(0), np.array([1.0, 1, 2, 2]))
    return net.model(net.conv(net.layer(net.concat(fine, coarse), 16, size=3), 2, "head"))


def shrunk(model, before, after, nodes=None):
    setting = Resolution(nodes or frozenset(node.name for node in model.graph), (before, before), (after, after))
    result = Shrink(setting).call(model.clone()).model
    assert not list(violations(result))
    return result


def smooth_images(count, side=32, seed=0):
    noise = np.random.default_rng(seed).standard_normal((count, 1, 3, side, side))
    images = gaussian_filter(noise, (0, 0, 0, 3, 3))
    return np.float32(images / images.std())


@pytest.mark.parametrize("network", [classifier, shuffling])
def test_a_shrunk_classifier_is_the_same_network_built_for_the_smaller_image(network):
    model, feed = shrunk(network(32), 32, 24), seeded_inputs(network(32))
    smaller = torch.nn.functional.interpolate(torch.tensor(feed["x"]), 24, mode="bilinear").numpy()
    assert op_counts(model)["Resize"] == 1
    (got,), (wanted,) = Reference(model).run(feed).values(), Reference(network(24)).run({"x": smaller}).values()
    np.testing.assert_allclose(got, wanted, atol=1e-4)


def test_branches_that_join_come_out_at_one_size_and_the_output_keeps_its_own():
    model = shrunk(pyramid(), 32, 22)  # Its levels are 11 and 6 wide, and twice 6 is not 11.
    assert [layer.shape.output_size[0] for layer in layers_of(model)] == [11, 11, 6, 11, 16]
    assert Reference(model).run(seeded_inputs(model))["head"].shape == (1, 2, 16, 16)


def test_what_depends_on_the_size_gets_the_image_back_at_its_own():
    net = Network((1, 3, 16, 16))
    placed = net.op("Add", net.layer("x", 4, size=3), net.normal(1, 4, 16, 16))
    model = shrunk(net.model(net.dense(net.op("Flatten", net.layer(placed, 2, "late")), 512, 3)), 16, 8)
    assert [shape_of(node.outputs[0])[2] for node in model.graph if node.op_type == "Resize"] == [8, 16]
    assert shape_of(model.graph.node("late").outputs[0]) == (1, 2, 16, 16)


def test_a_window_that_no_longer_fits_is_refused():
    net = Network((1, 3, 8, 8))
    model = net.model(pooled(net, net.op("Conv", "x", net.normal(4, 3, 7, 7), name="wide", channels=4)))
    with pytest.raises(InputError, match="'wide' cannot run"):
        shrunk(model, 8, 6)


def test_only_a_map_of_results_keeps_positions():
    assert keeps_positions(pyramid().graph)
    assert not any(keeps_positions(each.graph) for each in (classifier(), shuffling(8)))


def test_a_kept_layer_keeps_its_size_and_a_model_with_no_image_gets_no_offer():
    choices = list(LowerResolution(study_of(classifier(), 16, frozen=frozenset({"inner"}))).propose())
    assert choices
    assert not any("inner" in choice.setting.nodes for choice in choices)
    net = Network((1, 12))
    assert not list(LowerResolution(study_of(net.model(net.dense("x", 12, 4)), 16)).propose())


def test_a_smaller_size_is_never_offered_as_the_gentler(monkeypatch):
    monkeypatch.setattr(LowerResolution, "_measure", lambda _, setting: setting.after[0] / setting.before[0])
    choices = list(LowerResolution(study_of(classifier(), 16)).propose())
    damages = [each.damage for each in choices if each.setting.nodes == choices[0].setting.nodes]
    assert len(damages) > 2
    assert damages == sorted(set(damages))


def test_recovery_brings_a_map_of_results_back_to_the_sources_places():
    source = pyramid()
    fit, select, fresh = (Samples.of({"x": x} for x in smooth_images(96, seed=seed)) for seed in range(3))
    study = replace(study_of(source, 1), samples=fit)
    proposals = Proposals(study, ["resolution"])
    choice = max(proposals.choices_of(["resolution"]), key=lambda each: (len(each.setting.nodes), each.damage))
    bare = proposals.techniques["resolution"].rewrite([choice])(source.clone()).model
    recovered = Builder(study, proposals, select).build(Plan((choice,)))

    def error(model):
        ours, theirs = Reference(model), Reference(source)
        return np.mean([np.square(ours.run(feed)["head"] - theirs.run(feed)["head"]) for feed in fresh])

    assert error(recovered) < 0.5 * error(bare)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resolution")
    ir.save(classifier(64, 32), folder / "model.onnx")
    np.savez(folder / "data.npz", x=smooth_images(200, 64))

    def compile_to(name, **options):
        given = {"data": folder / "data.npz", "metric": "error", "max_drop": 50, "effort": "quick"}
        return edgecc.compile(folder / "model.onnx", target="pixel7", output=folder / name, **given, **options)

    budget = f"{compile_to('plain', precision='int8', passes=[]).latency.high_ms / 1.5}ms"
    return folder, compile_to, compile_to("first", budget=budget, precision="int8", passes=["resolution"])


def test_a_budget_is_met_at_a_lower_resolution_behind_the_same_ports(compiled):
    folder, _, report = compiled
    assert report.verdict == "met"
    assert [change.kind for change in report.changes].count("resolution") == 1
    (scores,) = edgecc.run(folder / "first", smooth_images(1, 64, seed=1)[0]).values()
    assert scores.shape == (1, 5)


@pytest.mark.parametrize(
    "options", [{"resizable_batch": True}, {"input_type": "uint8", "integer_only": True}, {"backend": "onnx"}], ids=str
)
def test_a_lower_resolution_goes_with_other_options(compiled, options):
    _, compile_to, _ = compiled
    report = compile_to("other", precision="int8", passes=["resolution"], **options)
    assert report.verdict == "met"
    assert "resolution" in [change.kind for change in report.changes]


def test_a_saved_plan_gives_the_same_file_and_an_enlarging_one_is_refused(compiled):
    folder, compile_to, _ = compiled
    compile_to("again", plan=folder / "first" / "plan.json")
    assert (folder / "again" / "model.tflite").read_bytes() == (folder / "first" / "model.tflite").read_bytes()
    plan = json.loads((folder / "first" / "plan.json").read_text())
    next(each for each in plan["choices"] if each["kind"] == "resolution")["setting"]["after"] = [99, 99]
    (folder / "edited.json").write_text(json.dumps(plan))
    with pytest.raises(InputError, match="no smaller size"):
        compile_to("edited", plan=folder / "edited.json")
