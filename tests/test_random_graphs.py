"""Seeded random networks, compiled with data on every back end: by default, and with each pass's proposals forced.

`EDGECC_TEST_SEEDS=100-300` runs those seeds as well.
"""

import itertools
import math
import os
import random

import numpy as np
import onnx_ir as ir
import pytest

import edgecc
from edgecc.base import plugins
from edgecc.commands.arguments import make_options
from edgecc.commands.artifact import Artifact
from edgecc.driver.preparing import prepare
from edgecc.graph.normalise import normalise
from edgecc.graph.reference import Reference
from edgecc.pipeline import Pipeline
from edgecc.search.choices import Kind, Plan
from edgecc.search.proposals import STRUCTURAL
from edgecc_targets.cortex_m.backend import CBackend
from tests.support.graphs import parsed, seeded_inputs, seeded_weights
from tests.support.random_graphs import random_network, random_text

TARGETS = {"tflite": "pixel7", "onnx": "rpi5", "tvm": "rpi5", "c": "stm32h743"}
MORE_SEEDS = range(*map(int, os.environ.get("EDGECC_TEST_SEEDS", "0-0").split("-")))


def cases(**seeds):
    return [(backend, seed) for backend in TARGETS for seed in (*seeds[backend], *MORE_SEEDS)]


def saved(folder, model):
    """The file, and samples for it."""
    ir.save(model, folder / "model.onnx")
    return folder / "model.onnx", [seeded_inputs(model, index) for index in range(60)]


def pipeline_for(folder, backend, model):
    """A stated sparsity makes that pass propose too."""
    path, data = saved(folder, model)
    passes = ",".join(name for name in plugins.names("passes") if name != "quantize")
    options = make_options(
        TARGETS[backend], backend=backend, effort="quick", precision="int8", sparsity=0.5, passes=passes
    )
    job = prepare(path, options, data, None)
    return Pipeline(job, None, folder)


def plan_of(choices, seed):
    """One choice for each variable, by chance."""
    shuffled = random.Random(seed).sample(choices, len(choices))
    return Plan(tuple({choice.variable: choice for choice in shuffled}.values()))


def assert_builds(pipeline, plan):
    """Each attempt is written, and checked against onnxruntime's run of the compressed graph, as it is made."""
    pipeline.toolbox.proposals.try_out(plan)
    dry_run, attempt = pipeline.dry_run(plan), pipeline.attempt(plan)
    assert all(np.isfinite(each.const_value.numpy()).all() for each in weights_of(attempt.model))
    assert math.isfinite(attempt.high_drop)
    assert attempt.price.ms == pytest.approx(dry_run.ms, rel=0.5)


def weights_of(model):
    layers = [node for node in model.graph if node.op_type in ("Conv", "Gemm")]
    return [value for node in layers for value in node.inputs if value.is_initializer()]


def assert_compiles_by_default(folder, model, backend):
    """The artifact is near onnxruntime's run of the source, on inputs that the compilation did not see."""
    path, data = saved(folder, model)
    report = edgecc.compile(path, TARGETS[backend], backend=backend, data=data, output=folder / "out")
    if report.verdict == "missed":
        assert backend == "c", "only firmware has no float model to fall back on"
        return
    reference, feeds = Reference(model), [seeded_inputs(model, 1000 + index) for index in range(16)]
    artifact = Artifact(folder / "out")
    expected, actual = [reference.run(feed) for feed in feeds], [artifact.run(feed) for feed in feeds]
    for name in expected[0]:
        wanted, got = (np.stack([each[name] for each in outputs]) for outputs in (expected, actual))
        assert np.mean((got - wanted) ** 2) <= 0.05 * np.mean(wanted**2) + 1e-10, name


@pytest.mark.parametrize(("backend", "seed"), cases(tflite=range(3), onnx=[3, 4], tvm=[5], c=[7]))
def test_a_random_network_compiles_by_default(tmp_path, backend, seed):
    assert_compiles_by_default(tmp_path, random_network(seed, firmware=backend == "c"), backend)


@pytest.mark.parametrize(("backend", "seed"), cases(tflite=range(4), onnx=range(4, 8), tvm=[8], c=[9]))
def test_a_random_graph_of_any_operators_compiles_by_default(tmp_path, backend, seed):
    """For firmware, the first graph from this seed on whose operators all have kernels."""
    graphs = (random_text(1000 * index + seed) for index in itertools.count())
    models = (parsed(text, **initializers) for text, initializers in graphs)
    model = next(each for each in models if backend != "c" or not CBackend().refusals(normalise(each.clone())))
    assert_compiles_by_default(tmp_path, model, backend)


@pytest.mark.parametrize(("backend", "seed"), cases(tflite=range(10, 13), onnx=[13, 14], tvm=[15], c=[16, 17]))
def test_any_mixture_of_proposals_builds(tmp_path, backend, seed):
    pipeline = pipeline_for(tmp_path, backend, random_network(seed, firmware=backend == "c"))
    proposals = pipeline.toolbox.proposals.choices(list(Kind))
    # Without this, the passes that propose the most would take every layer.
    evened = [choice for name in plugins.names("passes") for choice in plan_of(of_pass(proposals, name), seed)]
    assert_builds(pipeline, plan_of(evened, seed))


def of_pass(choices, name):
    return [choice for choice in choices if choice.technique == name]


@pytest.mark.parametrize("backend", ["tflite", "onnx"])
def test_every_structural_pass_proposes_and_builds_alone(tmp_path, backend):
    """Few random layers are wide enough for Tucker, or have the twin filters that a transfer needs."""
    text = """g (float[1,32,5,5] x) => (float[1,32,5,5] y) {
        a = Conv<pads=[1,1,1,1]>(x, twins) r = Relu(a) b = Conv(r, mix) y = Add(x, b) }"""
    filters = seeded_weights(24, 32, 3, 3)
    model = parsed(text, twins=np.concatenate([filters, -filters]), mix=seeded_weights(32, 48, 1, 1))
    pipeline = pipeline_for(tmp_path, backend, model)
    proposals = pipeline.toolbox.proposals.choices(STRUCTURAL)
    for name in sorted(set(plugins.names("passes")) - {"quantize", "tokens"}):  # It has no transformer.
        assert of_pass(proposals, name), name
        assert_builds(pipeline, plan_of(of_pass(proposals, name), 0))
