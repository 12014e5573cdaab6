import numpy as np
import pytest
import torch

from edgecc.graph.in_torch.graph import TorchGraph
from edgecc.graph.load import load_source
from edgecc.graph.reference import Reference
from tests.support.graphs import seeded_inputs
from tests.support.groups import checked_groups
from tests.support.shared import shared_path

MODELS = {
    "fastestdet": {},
    "yolox_nano": {},
    "deeplab_v3": {},
    "squeezenet_fp16": {},
    "silero_vad": {"input": (1, 576), "state": (2, 1, 128)},
    "basic_pitch": {},
    "ppocr_v4_rec": {"x": (1, 3, 48, 320)},
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return load_source(shared_path(f"models/corpus/{request.param}.onnx"), MODELS[request.param]).model


def test_real_models_run_in_torch_as_in_onnxruntime(model):
    feeds = [seeded_inputs(model, seed) for seed in range(2)]
    with torch.no_grad():
        outputs = TorchGraph(model).run({name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]})
    for name, expected in Reference(model).run(feeds[1]).items():
        np.testing.assert_allclose(outputs[name][1], expected, rtol=0, atol=1e-3 * np.abs(expected).max())


def test_real_models_have_groups_that_come_out_cleanly(model):
    assert len(checked_groups(model)) >= 4
