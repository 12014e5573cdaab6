"""A near tie in token merging moves every output. That is no fault, and must not hide one."""

import numpy as np
import pytest

from edgecc.driver.verification.agreement import check_outputs
from edgecc.errors import LoweringError
from edgecc.graph.marks import is_matching
from edgecc.graph.reference import Reference
from edgecc.graph.values import constant_of, set_constant_input
from tests.support.transformers import PATCHES, WIDTH, merged, transformer

MODEL = merged(transformer("all"), 8, 6)


def tied(nudge):
    """All sixteen pairs are as alike as each other, but for rounding. The nudge decides which eight are merged."""
    random = np.random.default_rng(0)
    patches = np.repeat(random.standard_normal((1, PATCHES // 2, WIDTH)), 2, axis=1)
    return {"x": np.float32(patches * (1 + nudge * random.standard_normal(patches.shape)))}


def runtime(feed, fault=lambda model: None):
    """One that rounds in its own way, which is stood in for by the inputs that it is given."""

    def run(model):
        fault(model := model.clone())
        return [Reference(model).run(feed)]

    return run


def shifted_bias(model):
    layer = [node for node in model.graph if node.op_type == "Gemm"][-1]
    set_constant_input(layer, 2, constant_of(layer.inputs[2]) + np.float32(0.1) * (np.arange(WIDTH) == 0))


def worst_partners(model):
    next(node for node in model.graph if is_matching(node) and node.op_type == "ArgMax").op_type = "ArgMin"


@pytest.mark.parametrize("copy_nudge", [1e-7, 2e-7])
def test_a_tie_that_falls_another_way_in_the_file_or_its_copy_is_no_fault(copy_nudge):
    actual = runtime(tied(1e-7))(MODEL)
    assert np.abs(actual[0]["y"] - Reference(MODEL).run(tied(0))["y"]).max() > 0.1
    agreement = check_outputs(MODEL, "it", [tied(0)], actual, rerun=runtime(tied(copy_nudge)))
    assert agreement.pieces and agreement.error < 1e-4


@pytest.mark.parametrize("fault", [shifted_bias, worst_partners])
def test_a_fault_is_found_though_ties_move_the_outputs_more(fault):
    run = runtime(tied(1e-7), fault)
    with pytest.raises(LoweringError, match="the result of"):
        check_outputs(MODEL, "it", [tied(0)], run(MODEL), rerun=run)
