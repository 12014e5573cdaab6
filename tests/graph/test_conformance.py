"""A seeded share of ONNX's conformance cases. benchmarks/conformance.py runs them all."""

import dataclasses
import random

import pytest

from tests.support.conformance import Verdict, all_cases, check, in_onnxruntime, in_tflite


@pytest.fixture(scope="module")
def cases():
    return {case.name: case for case in all_cases()}


@pytest.mark.parametrize("run", [in_onnxruntime, in_tflite])
def test_cases_are_right_or_refused(cases, run):
    outcomes = {name: check(cases[name], run) for name in random.Random(0).sample(sorted(cases), 100)}
    assert {name: each.detail for name, each in outcomes.items() if each.verdict is Verdict.WRONG} == {}
    assert sum(each.verdict is Verdict.RIGHT for each in outcomes.values()) > 65


def test_a_wrong_answer_is_noticed(cases):
    mislabelled = dataclasses.replace(cases["test_relu"], model=cases["test_abs"].model)
    assert check(mislabelled).verdict is Verdict.WRONG
