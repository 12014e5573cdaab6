import pytest

from edgecc.errors import InputError, LoweringError
from edgecc_targets.cortex_m.board.qemu import Qemu
from edgecc_targets.cortex_m.board.tools import GCC, QEMU
from edgecc_targets.cortex_m.cores import CORES
from edgecc_targets.cortex_m.generate import generate
from tests.targets.cortex_m.boards import small_network, with_body
from tests.targets.cortex_m.layers import feeds_for
from tests.targets.cortex_m.oracle import assert_same_bits, in_micro, tool


@pytest.fixture(autouse=True)
def _tools():
    tool(GCC), tool(QEMU)


def run_body(folder, core, body, limit_s=30):
    graph, source = small_network(), folder / "model.c"
    generate(graph, source, CORES[core])
    return Qemu(with_body(source, body), folder).run(feeds_for(graph)[:1], limit_s)[0]


@pytest.mark.parametrize("core", CORES)
def test_every_core_gives_tflite_micros_outputs(core, tmp_path):
    graph, source = small_network(), tmp_path / "model.c"
    generate(graph, source, CORES[core], prefix="wake_word")
    feeds = feeds_for(graph)
    assert_same_bits([run.outputs for run in Qemu(source, tmp_path).run(feeds)], in_micro(source, feeds))


@pytest.mark.parametrize("core", CORES)
def test_counts_are_exact_and_add_up_over_bands(core, tmp_path):
    nops = '__asm__ volatile(".rept {}\\nnop\\n.endr");'.format
    body = "".join(f"MODEL_ON_KERNEL({kernel}); {nops(count)}" for kernel, count in ((0, 7), (1, 1001), (0, 6), (2, 1)))
    assert run_body(tmp_path, core, body + "MODEL_ON_KERNEL(3);").counts == (13, 1001, 1)


@pytest.mark.parametrize(
    ("core", "body", "words"),
    [
        ("cortex-m4", "__builtin_trap();", "faulted"),
        ("cortex-m0plus", '__asm__ volatile("ldr %0, [%0]" : : "l"((char *)arena + 1));', "faulted"),
        ("cortex-m55", "((volatile char *)arena)[MODEL_ARENA_BYTES] = 0;", "past the end"),
    ],
)
def test_a_wrong_program_is_told(core, body, words, tmp_path):
    with pytest.raises(LoweringError, match=words):
        run_body(tmp_path, core, body)


def test_a_hang_is_ended(tmp_path):
    with pytest.raises(InputError, match=r"qemu-system-arm did not finish in 0\.5 s"):
        run_body(tmp_path, "cortex-m4", "for (;;) {}", limit_s=0.5)


@pytest.mark.parametrize(("present", "package"), [(GCC, "qemu-system-arm"), (QEMU, "gcc-arm-none-eabi")])
def test_a_missing_tool_is_named_with_its_package(present, package, tmp_path, monkeypatch):
    (tmp_path / present).symlink_to(tool(present))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sys.platform", "linux")
    with pytest.raises(InputError, match=f"is not installed\n.*apt install {package}"):
        run_body(tmp_path, "cortex-m4", "")
