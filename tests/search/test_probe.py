import numpy as np
import pytest

from edgecc.graph.layers import layers_of, set_weights
from edgecc.graph.reference import Reference
from edgecc.search import probe
from tests.support.networks import Network
from tests.support.studies import study_of


@pytest.fixture
def study():
    net = Network()
    stream = net.layer("x", 6, "stem")
    branch = net.conv(net.layer(stream, 6, "inner"), 6, "outer")
    return study_of(net.model(net.conv(net.op("Add", stream, branch), 2, "y")))


def halved(model, name):
    clone = model.clone()
    layer = next(layer for layer in layers_of(clone) if layer.name == name)
    set_weights(layer.node, layer.weight / 2, layer.bias / 2)
    return clone


@pytest.mark.parametrize("cache_bytes", [0, 2**20])
def test_damage_is_what_onnxruntime_shows_wherever_the_run_starts(study, monkeypatch, cache_bytes):
    monkeypatch.setattr(probe, "_CACHE_BYTES", cache_bytes)
    for name in ("inner", "y", "outer", "stem"):
        edited = halved(study.model, name)
        source, other = Reference(study.model), Reference(edited)
        expected = np.mean([(other.run(feed)["y"] - source.run(feed)["y"]) ** 2 for feed in study.probe.samples]) / 2
        assert study.probe.damage(edited) == pytest.approx(expected, rel=1e-4)
        assert study.probe.damage(edited, start=name) == pytest.approx(expected, rel=1e-4)


def test_a_hook_does_the_damage_of_the_same_edit_and_sees_nothing_before_the_start(study):
    seen = set()

    def halve(node, inputs, outputs):
        seen.add(node.name)
        return [outputs[0] / 2] if node.name == "outer" else outputs

    expected = study.probe.damage(halved(study.model, "outer"))
    assert study.probe.damage(hook=halve, start="outer") == pytest.approx(expected, rel=1e-4)
    assert "y" in seen and not seen & {"stem", "inner"}
