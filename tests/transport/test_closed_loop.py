"""`compile --device`, from end to end."""

import json

import numpy as np
import pytest

from tests.cli.commands import assert_refused, coloured_arrays, edgecc, save_classifier
from tests.transport.machines import stand_in


@pytest.fixture
def compile_on(tmp_path):
    model = save_classifier(tmp_path / "model.onnx")

    def run(target, uri, *options):
        return edgecc("compile", model, "--target", target, "--device", uri, "-o", tmp_path / "out", *options)

    return run


@pytest.mark.parametrize(("build", "how"), [("classic", "device"), ("new", "host_runtime")])
def test_a_phone_measures_the_artifact_and_checks_it_if_it_can(phone, compile_on, build, how):
    phone.bring(f'set -- "$@" --min_secs=0 --warmup_min_secs=0; {stand_in(build)}')
    report = compile_on("pixel7", "adb://", "--budget", "1s", "--json").json
    assert (report["verdict"], report["latency"]["basis"], report["verified"]["how"]) == ("met", "measured", how)


def test_a_board_measures_the_artifact_and_checks_it(board, compile_on):
    report = compile_on("rpi4", board.uri, "--budget", "1s", "--json").json
    assert (report["verdict"], report["latency"]["basis"], report["verified"]["how"]) == ("met", "measured", "device")


def test_another_device_is_refused_and_nothing_is_written(phone, compile_on, tmp_path):
    assert_refused(compile_on("pixel6", "adb://"), "'Pixel 7'", "--target pixel7")
    assert_refused(compile_on("pixel6", "local"), "not that of pixel6")
    assert [each.name for each in tmp_path.iterdir()] == ["model.onnx"]


def test_compression_outlives_the_device(phone, compile_on, tmp_path):
    np.save(tmp_path / "data.npy", coloured_arrays(90)[0])
    # It times the source, and then goes dead.
    once = f'[ "$1" = --help ] || mkdir {phone.root}/timed || kill -9 $$'
    phone.bring(f"{once}; {stand_in('classic')}")
    result = compile_on("pixel7", "adb://", "--precision", "int8", "--data", tmp_path / "data.npy", "--effort", "quick")
    assert_refused(result, "benchmark_model failed", "out.missed")
    kept = json.loads((tmp_path / "out.missed" / "report.json").read_text())
    assert kept["latency"]["basis"] != "measured"
    assert (tmp_path / "out.missed" / "model.tflite").is_file()
