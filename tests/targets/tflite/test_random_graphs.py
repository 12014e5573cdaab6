import pytest

from edgecc.kernels.lower import lower
from edgecc.precision import Precision
from edgecc.quality.lowering import check_lowering
from edgecc_targets.tflite import partitions
from edgecc_targets.tflite.delegation import is_delegated
from tests.graphs import seeded_inputs
from tests.plain_quantizer import quantized
from tests.random_graphs import random_model
from tests.tflite import BACKEND, assert_matches_onnxruntime, compile_model


@pytest.mark.parametrize("seed", [*range(100), 226, 559, 905])
def test_a_random_graph_matches_onnxruntime_and_is_delegated_as_predicted(seed):
    artifact = compile_model(random_model(seed))
    assert_matches_onnxruntime(artifact, 1e-4)
    kernels = [each for kernel in lower(artifact.model).kernels for each in BACKEND.schedule(kernel)]
    assert len(partitions(artifact.path).left) == sum(not is_delegated(each) for each in kernels)


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("precision", [each for each in Precision if each is not Precision.FP32])
def test_a_random_graph_is_right_at_every_precision(precision, seed):
    model = quantized(random_model(seed), precision)
    assert check_lowering(model, BACKEND, compile_model(model).path, [seeded_inputs(model)]).error < 0.05
