import socket

import pytest

from edgecc.cost.device import load_device
from edgecc.errors import LoweringError
from edgecc.transport.connect import connect
from edgecc.transport.protocol import DeviceError, Setting
from edgecc_targets.cortex_m.backend import CBackend
from edgecc_targets.cortex_m.board import debugger, remote
from edgecc_targets.cortex_m.board.qemu import MACHINES, Qemu
from edgecc_targets.cortex_m.board.tools import GCC, QEMU
from edgecc_targets.cortex_m.cores import CORES
from edgecc_targets.cortex_m.generate import generate
from tests.cli.commands import assert_refused, edgecc
from tests.support.shared import shared_path
from tests.targets.cortex_m.boards import (
    FLASH_START,
    LOOPBACK,
    FlashingProxy,
    framed,
    packets,
    server,
    small_network,
    stub,
    with_body,
)
from tests.targets.cortex_m.layers import feeds_for
from tests.targets.cortex_m.oracle import assert_same_bits, in_micro, tool

M4 = "cortex-m4"
LAYERS = Setting(layers=True)


@pytest.fixture(autouse=True)
def _tools():
    tool(GCC), tool(QEMU)


@pytest.fixture
def source(tmp_path):
    generate(small_network(), tmp_path / "model.c", CORES[M4])
    return tmp_path / "model.c"


def board(core=M4, **changes):
    return load_device(core).at_clock(80).model_copy(update=changes)


def count_instructions_as_cycles(monkeypatch, core=M4):
    """QEMU's DWT reads zero, so the counting path is tested on the FPGA's counter."""
    monkeypatch.setattr(debugger, "CYCLE_COUNTER", MACHINES[core].counter)


def time_on(port, source, device=None, query=""):
    with connect(f"gdb://{LOOPBACK}:{port}{query}", device or board()) as transport:
        return transport.time(CBackend(), [source], LAYERS)[0]


def instructions(source):
    return Qemu(source, source.parent).run(feeds_for(small_network())[:1])[0].counts


def test_qemu_gives_counts_and_an_emulated_time(source):
    with connect("qemu", board()) as transport:
        (timed,) = transport.time(CBackend(), [source], LAYERS)
        computed = transport.run(CBackend(), source, feeds := feeds_for(small_network()), Setting())
    assert (timed.latency.basis, computed.how) == ("emulated", "emulator")
    counts = [layer.count for layer in timed.layers]
    assert counts == pytest.approx(instructions(source), rel=0.02)
    assert sum(counts) / 80e3 < timed.latency.ms < 3 * sum(counts) / 80e3
    assert sum(layer.ms for layer in timed.layers) == pytest.approx(timed.latency.ms)
    assert timed.latency.low_ms < timed.latency.ms < timed.latency.high_ms
    assert_same_bits(computed.outputs, in_micro(source, feeds))


def test_a_core_without_a_cycle_counter_is_never_measured(source):
    with stub(M4) as port, pytest.raises(DeviceError, match="no cycle counter"):
        time_on(port, source)


@pytest.mark.parametrize(
    ("core", "query"), [(M4, ""), ("cortex-m7", ""), ("cortex-m33", "?ram=0x38000000"), ("cortex-m55", "")]
)
def test_a_board_is_loaded_into_ram_and_timed_by_its_counter(core, query, tmp_path, monkeypatch):
    count_instructions_as_cycles(monkeypatch, core)
    generate(small_network(), source := tmp_path / "model.c", CORES[core])
    with stub(core) as port:
        timed = time_on(port, source, board(core), query)
    assert timed.latency.basis == "measured"
    assert [layer.count for layer in timed.layers] == pytest.approx(instructions(source), rel=0.02)
    assert timed.latency.ms == pytest.approx(sum(layer.count for layer in timed.layers) / 80e3, rel=0.01)


def test_a_board_that_is_running_can_be_attached_again(source, monkeypatch):
    count_instructions_as_cycles(monkeypatch)
    with stub(M4) as port:
        assert time_on(port, source).latency == time_on(port, source).latency


def test_flash_is_written_only_when_asked_for(source, monkeypatch):
    count_instructions_as_cycles(monkeypatch)
    small, feeds = board(ram_bytes=6000), feeds_for(small_network())
    with stub(M4) as port, server(proxy := FlashingProxy(port)) as proxied:
        with pytest.raises(DeviceError, match=r"do not fit(.|\n)*\?flash"):
            time_on(proxied, source, small)
        assert not proxy.erased
    with (
        stub(M4) as port,
        server(proxy := FlashingProxy(port)) as proxied,
        connect(f"gdb://{LOOPBACK}:{proxied}?flash", small) as transport,
    ):
        computed = transport.run(CBackend(), source, feeds, Setting())
    assert (proxy.erased.start, computed.how) == (FLASH_START, "device")
    assert_same_bits(computed.outputs, in_micro(source, feeds))


@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        ("for (;;) {}", DeviceError, "did not finish a run"),
        ("__builtin_trap();", LoweringError, "faulted"),
        (
            "MODEL_ON_KERNEL(0); __builtin_memset(arena, (int)sizeof(void *), MODEL_ARENA_BYTES); MODEL_ON_KERNEL(3);",
            LoweringError,
            "differ",
        ),
    ],
)
def test_a_run_that_goes_wrong_gives_no_time(body, error, words, source, monkeypatch):
    count_instructions_as_cycles(monkeypatch)
    monkeypatch.setattr(debugger, "LEAST_RUN_LIMIT_S", 1)
    with stub(M4) as port, pytest.raises(error, match=words):
        time_on(port, with_body(source, body))


def test_another_core_and_absent_memory_are_refused(source):
    with stub("cortex-m7") as port, pytest.raises(DeviceError, match="is a cortex-m7, and cortex-m4 is a cortex-m4"):
        time_on(port, source)
    with stub(M4) as port, pytest.raises(DeviceError, match="lacks RAM"):
        time_on(port, source, query="?ram=0x90000000")


@pytest.mark.parametrize(
    ("serve", "words"),
    [
        (lambda stream: list(packets(stream)), "did not answer in 0.2 s"),
        (lambda stream: next(packets(stream)), "closed the connection"),
        (lambda stream: [stream.sendall(b"$OK#00") for _ in packets(stream)], "damaged packet"),
        (lambda stream: [stream.sendall(framed(b"E01")) for _ in packets(stream)], "would not read memory"),
    ],
)
def test_a_broken_server_is_told(serve, words, source, monkeypatch):
    monkeypatch.setattr(remote, "ANSWER_LIMIT_S", 0.2)
    with server(serve) as port, pytest.raises(DeviceError, match=words):
        time_on(port, source)


def test_a_refused_connection_and_a_bad_uri_are_told(source):
    with socket.socket() as unheard:
        unheard.bind((LOOPBACK, 0))
        port = unheard.getsockname()[1]
        for query, words in (
            ("", "cannot connect"),
            ("?rom=1", "cannot read"),
            ("?ram=x", "cannot read"),
            ("?ram=1", "multiple"),
        ):
            with pytest.raises(DeviceError, match=words):
                time_on(port, source, query=query)
        for device, words in (load_device("pixel7"), "for Cortex-M"), (board("cortex-m0plus"), "no cycle counter"):
            with pytest.raises(DeviceError, match=words):
                time_on(port, source, device)


def test_compile_and_profile_say_where_their_figures_came_from(tmp_path, monkeypatch):
    folder = tmp_path / "kws"
    compiling = "compile", shared_path("models/tiny/kws_int8.onnx"), "--target", M4, "--clock", "80MHz", "-o", folder
    emulated = edgecc(*compiling, "--device", "qemu", "--json").json
    assert (emulated["latency"]["basis"], emulated["verified"]["how"]) == ("emulated", "emulator")
    assert edgecc("profile", folder, "--device", "qemu", "--json").json["latency"] == emulated["latency"]
    with stub(M4) as port:
        assert_refused(edgecc("profile", folder, "--device", f"gdb://{LOOPBACK}:{port}"), "no cycle counter")
    count_instructions_as_cycles(monkeypatch)
    with stub(M4) as port:
        measured = edgecc(*compiling, "--device", f"gdb://{LOOPBACK}:{port}", "--json").json
    assert (measured["latency"]["basis"], measured["verified"]["how"]) == ("measured", "device")
