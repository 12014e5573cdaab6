"""The fit, on a made-up machine whose prices are known. Only the last test times anything, and it asserts no time."""

import time

import numpy as np
import pytest

from edgecc.backend import load_backend
from edgecc.backend.device import load_device
from edgecc.cost.fitting import Observation, fit_prices
from edgecc.cost.work import is_extra
from edgecc.driver.probing import cost_model, host, probing
from edgecc.errors import InputError
from edgecc.graph.layers import LayerShape, Window
from edgecc.kernels.blank import blank_layer
from edgecc.precision import Precision

BACKEND = load_backend("tflite")
TRUTH = cost_model(load_device("pixel6"), BACKEND)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Starts a new process on a machine whose runs are slowed by up to `noise`, and counts the times it is timed."""
    monkeypatch.setenv("EDGECC_CACHE", str(tmp_path))
    monkeypatch.setattr(host, "require_cores", lambda threads: None)
    timed = []

    def start(noise=0.02, cpu_share=1.0, threads=1):
        def time_probes(backend, probes, timer, passes, limit_seconds):
            timed.append(threads)
            true_ms = [TRUTH.latency(probe.kernels).ms for probe in probes]
            return true_ms * np.random.default_rng(0).uniform(1, 1 + noise, (passes, len(probes)))

        monkeypatch.setattr(probing, "time_probes", time_probes)
        monkeypatch.setattr(time, "thread_time", lambda: cpu_share * time.perf_counter())
        monkeypatch.setattr(host, "_in_this_process", {})
        return cost_model(load_device("host"), BACKEND, threads=threads)

    start.timed = timed
    return start


def test_the_probes_are_enough_to_predict_layers_that_were_never_timed(machine):
    cost, window = machine(), Window((3, 3), pads=(1, 1, 1, 1))
    shapes = [LayerShape(100, 200, (19, 19), window), LayerShape(88, 88, (30, 30), window, 88)]
    shapes += [LayerShape(4096, 4096, dense=True), LayerShape(512, 56, (9, 9))]
    kernels = [blank_layer(shape, precision) for shape in shapes for precision in (Precision.FP32, Precision.INT8)]
    kernels.append(blank_layer(shapes[0], Precision.FP32, "winograd-4x4"))
    assert list(map(cost.kernel_ms, kernels)) == pytest.approx(list(map(TRUTH.kernel_ms, kernels)), rel=0.1)
    assert cost.channel_step(Precision.INT8) == 16
    assert cost.kernel_ms(blank_layer(shapes[0], Precision.FP16)) < 0.75 * cost.kernel_ms(kernels[0])


def test_a_steady_profile_is_kept_for_its_thread_count_and_a_damaged_one_replaced(machine, tmp_path):
    first = machine()
    assert machine().profile == first.profile
    assert machine.timed == [1]
    (kept,) = tmp_path.rglob("*.json")
    kept.write_bytes(kept.read_bytes()[:100])
    assert machine().profile == first.profile
    machine(threads=2)
    assert machine.timed == [1, 1, 2]


@pytest.mark.parametrize("trouble", [{"noise": 2.0}, {"cpu_share": 0.5, "threads": 2}])
def test_a_noisy_profile_is_used_with_a_note_and_not_kept(machine, tmp_path, trouble):
    assert "busy" in machine(**trouble).assumptions([Precision.FP32])[0]
    assert not list(tmp_path.rglob("*.json"))


def test_one_wild_timing_hardly_moves_the_prices():
    work = [{"a.x": x, "a.y": y} for x, y in np.random.default_rng(0).uniform(1e3, 1e6, (30, 2))]
    seen = [Observation(each, (2 * each["a.x"] + 5 * each["a.y"]) / 1e6) for each in work]
    seen[0] = Observation(seen[0].work, 20 * seen[0].ms)
    assert fit_prices(seen) == pytest.approx({"a.x": 2, "a.y": 5}, rel=0.03)


@pytest.mark.parametrize(("unit", "threads", "said"), [("gpu", 1, "gpu cannot be timed"), ("cpu", 10**6, "threads")])
def test_what_this_machine_lacks_is_refused(unit, threads, said):
    with pytest.raises(InputError, match=said):
        cost_model(load_device("host"), BACKEND, unit, threads)


def test_the_real_probes_run_and_find_no_work_that_the_built_in_profiles_lack():
    cost = cost_model(load_device("host"), BACKEND)
    assert set(cost.precisions) == {each for each in Precision if not each.is_binary}
    for family, table in cost.profile.prices_ns.items():
        assert {name for name in table if not is_extra(f"{family}.{name}")} <= TRUTH.profile.prices_ns[family].keys(), (
            "the features have changed: run benchmarks/devices/fit.py"
        )
    assert cost.kernel_ms(blank_layer(LayerShape(64, 64, (28, 28)))) > 0
