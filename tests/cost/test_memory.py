from dataclasses import replace

import numpy as np

from edgecc.cost.memory import footprint
from edgecc.kernels.lower import lower
from edgecc_targets.tflite import TFLiteBackend
from tests.support.graphs import normalised

BACKEND = TFLiteBackend()


def activation_bytes(body):
    found = footprint(lower(normalised(f"g (float[1,1000] x) => (y) {{ {body} }}")), BACKEND)
    return found.ram_bytes - found.size_bytes


def test_ram_is_the_peak_of_live_tensors_and_not_their_sum():
    assert activation_bytes("a = Sin(x) b = Cos(a) c = Sin(b) y = Cos(c)") == 2 * 4000
    assert activation_bytes("a = Sin(x) b = Cos(a) y = Add(b, x)") == 3 * 4000


def test_winograd_grows_the_file_as_predicted_and_leaves_the_counts_alone(tmp_path):
    weight = np.random.default_rng(0).standard_normal((96, 64, 3, 3))
    text = "g (float[1,64,8,8] x) => (y) { y = Conv<pads=[1,1,1,1]>(x, w, b) }"
    direct = lower(normalised(text, w=weight, b=np.ones(96)))
    kernels = (replace(each, algorithm="winograd-4x4") if each.layer_shape else each for each in direct.kernels)
    for graph in (direct, replace(direct, kernels=tuple(kernels))):
        found = footprint(graph, BACKEND)
        BACKEND.emit(graph, tmp_path / "model.tflite")
        assert 0.97 < found.size_bytes / (tmp_path / "model.tflite").stat().st_size < 1.03
        assert (found.parameters, found.macs) == (weight.size + 96, 64 * weight.size)
    assert found.size_bytes > 4 * weight.size * 4
