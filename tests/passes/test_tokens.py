from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass

import edgecc
from edgecc.backend import load_backend
from edgecc.driver.verification.lowering import check_lowering
from edgecc.errors import InputError, Refusal
from edgecc.graph.analysis.blocks import blocks_of, drop
from edgecc.graph.attention import attention_of
from edgecc.graph.in_torch.graph import TorchGraph
from edgecc.graph.marks import is_matching, precision_of
from edgecc.graph.reference import Reference
from edgecc.kernels.lower import lower
from edgecc.precision import Precision
from edgecc_passes.prune import PruneChannels
from edgecc_passes.tokens import MergeTokens
from tests.passes.quantize.quantizing import technique_for
from tests.support.graphs import assert_same_outputs, normalised, op_counts, seeded_inputs
from tests.support.studies import study_of
from tests.support.transformers import ENDINGS, PATCHES, merged, repeated_patches, transformer


def lengths(model):
    """Of the sequence at each attention."""
    found = (attention_of(node) for node in model.graph)
    return [each.mixing.outputs[0].shape[-2] for each in dict.fromkeys(filter(None, found))]


def proposed(model, **settings):
    study = study_of(model, 48, **settings)
    technique = MergeTokens(study)
    return study, technique, list(technique.propose())


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("form", [{}, {"learned": 0, "post_norm": True}, {"learned": 3, "scores": "Mul({}, gain)"}])
def test_merging_equal_tokens_changes_nothing(ending, form):
    if ending.startswith("class") and not form.get("learned", 1):
        form = form | {"learned": 1}
    source = transformer(ending, **form)
    model, tokens = merged(source, 12, 4), lengths(source)[0]
    assert lengths(model) == [tokens, tokens - 12, tokens - 16]
    assert {node.name for node in source.graph} <= {node.name for node in model.graph}
    assert_same_outputs(source, model, inputs=repeated_patches())


def test_class_and_register_tokens_are_not_merged_even_with_their_equals():
    source = transformer("all", blocks=1, learned=3)
    feed = seeded_inputs(source)
    feed["x"][0, :6] = (
        next(node for node in source.graph if node.op_type == "Concat").inputs[0].const_value.numpy()[0, 2]
    )
    feed["x"][0, :6] += 0.1 * feed["x"][0, 6:12]
    expected, actual = (Reference(each).run(feed)["y"][0] for each in (source, merged(source, 16)))
    np.testing.assert_allclose(actual[:3], expected[:3], atol=1e-5)
    assert len(np.unique(actual[3:], axis=0)) == PATCHES - 16


def test_a_token_that_is_read_by_position_is_protected_though_it_is_no_constant():
    source = transformer("class", blocks=1, learned=0)
    assert_same_outputs(source, merged(source, 15))


def test_a_classifier_discards_its_patches_after_the_last_attention_at_no_damage():
    study, technique, (first, *_) = proposed(transformer())
    assert (first.setting.counts, first.damage, technique.trial(first)) == ((("join2", PATCHES),), 0, 0)
    model = technique.rewrite([first])(study.model.clone()).model
    assert [node.outputs[0].shape[0] for node in model.graph if node.op_type == "Gemm"][-4:] == [PATCHES + 1, 1, 1, 1]
    assert "TopK" not in op_counts(model)
    assert_same_outputs(study.model, model)


@pytest.mark.parametrize("ending", ["class", "all"])
def test_schedules_run_from_slight_to_strong_with_their_measured_damage(ending):
    study, technique, choices = proposed(transformer(ending, blocks=6))
    models = [technique.rewrite([each])(study.model.clone()).model for each in choices]
    works = [sum(node.outputs[0].shape[0] for node in each.graph if node.op_type == "Gemm") for each in models]
    assert len(choices) >= 5 and len({each.variable for each in choices}) == 1
    assert works == sorted(works, reverse=True) and works[-1] < 0.6 * works[0]
    assert choices[-1].damage == pytest.approx(study.probe.damage(models[-1]), rel=0.15)
    assert technique.trial(choices[-1]) != choices[-1].damage == pytest.approx(technique.trial(choices[-1]), rel=0.3)


@pytest.mark.parametrize("form", [{"scores": "Add({}, causal)"}, {"scores": "Add({}, bias)"}, {"batch": 2}])
def test_nothing_is_proposed_where_places_matter_or_samples_share_a_run(form):
    assert proposed(transformer(**form))[2] == []


def test_a_model_with_no_transformer_is_never_run():
    study, _, choices = proposed(normalised("g (float[1,32,8] x) => (y) { r = Relu(x)  y = Add(x, r) }"))
    assert not choices and "probe" not in vars(study)


def test_a_back_end_that_cannot_sort_is_offered_no_matching():
    def refusals(model):
        return [Refusal(node.name, node.op_type, "no") for node in model.graph if node.op_type == "TopK"]

    assert proposed(transformer("mean"), backend=replace(load_backend("tflite"), refusals=refusals))[2] == []
    assert proposed(transformer("mean"), integer_only=True)[2] == []


def test_a_frozen_node_keeps_all_its_tokens():
    *_, choices = proposed(transformer("mean", blocks=4), frozen=frozenset({"join1"}))
    assert min(name for each in choices for name, _ in each.setting.counts) == "join1"


@pytest.mark.parametrize(
    ("counts", "tokens", "cause"),
    [
        ((4,), 50, "some of 50 tokens, but the model has 33"),
        ((0, 0, 0, 4), None, "'join3', which ends no attention block"),
        ((10, 12), None, "12 tokens at 'join1', where 11 fit"),
    ],
)
def test_a_saved_setting_that_does_not_fit_is_refused(counts, tokens, cause):
    with pytest.raises(InputError, match=cause):
        merged(transformer(), *counts, tokens=tokens)


def test_what_a_dropped_block_was_to_merge_falls_to_the_next():
    source = transformer(blocks=5)
    clone = source.clone()
    for block in [each for each in blocks_of(source) if each.join in ("join0", "join4")]:
        drop(clone, block, None)
    RemoveUnusedNodesPass()(clone)
    model = merged(source, 8, 4, 4, 0, 16, clone=clone)
    assert lengths(model) == [33, 21, 17]
    assert [node.outputs[0].shape[0] for node in model.graph if node.op_type == "Gelu"][-2:] == [1, 1]
    assert_same_outputs(clone, model, inputs=repeated_patches())


def test_pruned_heads_and_widths_are_merged_like_any_others():
    source = transformer()
    pruning = PruneChannels(study_of(source, 16))
    narrowest = {each.variable: each for each in sorted(pruning.propose(), key=lambda each: -each.setting.kept)}
    clone = pruning.rewrite(list(narrowest.values()))(source.clone()).model
    assert {node.outputs[0].shape[1] for node in clone.graph if node.op_type == "Softmax"} == {1}
    assert_same_outputs(clone, merged(source, 12, 4, clone=clone), inputs=repeated_patches())


def test_torch_merges_each_sample_as_onnxruntime_does_and_gradients_reach_every_patch():
    model = merged(transformer("all"), 10, 6)
    feeds = [seeded_inputs(model, seed) for seed in range(3)]
    patches = torch.tensor(np.stack([each["x"] for each in feeds]), requires_grad=True)
    outputs = TorchGraph(model).run({"x": patches})["y"]
    np.testing.assert_allclose(outputs.detach(), [Reference(model).run(each)["y"] for each in feeds], atol=1e-4)
    outputs[..., 0].sum().backward()
    assert patches.grad.isfinite().all() and patches.grad.abs().sum(dim=-1).min() > 0


@pytest.mark.parametrize("name", ["tflite", "onnx", "tvm"])
@pytest.mark.parametrize(("ending", "counts"), [("class", (10, 6, 16)), ("all", (16, 3))])
def test_each_runtime_computes_what_the_graph_says(name, ending, counts, tmp_path):
    model, backend = merged(transformer(ending), *counts), load_backend(name)
    backend.emit(lower(model), path := tmp_path / backend.artifact_name)
    feed = seeded_inputs(model)
    np.testing.assert_allclose(backend.load(path).run(feed)["y"], Reference(model).run(feed)["y"], atol=1e-4)


@pytest.mark.parametrize("precision", [Precision.INT8, Precision.INT8_DYNAMIC, Precision.FP16])
def test_a_merged_model_is_quantized_round_a_matching_that_stays_sound(precision, tmp_path):
    source = transformer("all")
    quantize = technique_for(source, precision)
    model = quantize.rewrite(list(quantize.propose()))(merged(source, 12, 4)).model
    assert all(precision_of(node) is precision for node in model.graph if node.op_type == "Gemm")
    assert not any(precision_of(node).is_static for node in model.graph if is_matching(node))
    backend, feed = quantize.study.backend, repeated_patches()
    backend.emit(lower(model), path := tmp_path / backend.artifact_name)
    check_lowering(model, backend, path, [feed, seeded_inputs(model)])
    errors = backend.load(path).run(feed)["y"] - Reference(source).run(feed)["y"]
    assert np.abs(errors).mean() < 0.05


def test_a_budget_that_fewer_tokens_meet_is_met_without_studying_the_layers(tmp_path, monkeypatch):
    monkeypatch.setattr(PruneChannels, "propose", lambda _: pytest.fail("pruning was studied"))
    for name, size in ("WIDTH", 128), ("PATCHES", 96):  # Large enough for the tokens to set the time.
        monkeypatch.setattr(f"tests.support.transformers.{name}", size)
    ir.save(source := transformer(), tmp_path / "model.onnx")
    data = [seeded_inputs(source, seed) for seed in range(100)]
    given = {"data": data, "metric": "error", "precision": "int8-dynamic", "output": tmp_path / "out"}
    plain = edgecc.compile(tmp_path / "model.onnx", "pixel7", passes=[], **given)
    report = edgecc.compile(tmp_path / "model.onnx", "pixel7", budget=f"{plain.latency.high_ms / 1.02}ms", **given)
    assert report.verdict == "met"
    assert {change.kind for change in report.changes} == {"tokens", "precision"}
