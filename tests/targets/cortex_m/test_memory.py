import numpy as np
import pytest

from edgecc.graph.layers import Window
from edgecc.graph.load import load_source
from edgecc.kernels.graph import KernelGraph
from edgecc.kernels.lower import lower
from edgecc.kernels.ops import Op
from edgecc_targets.cortex_m.board.qemu import Qemu
from edgecc_targets.cortex_m.cores import CORES, M0PLUS, M4, M55
from edgecc_targets.cortex_m.generate import generate
from edgecc_targets.cortex_m.legal import legal_graph
from edgecc_targets.cortex_m.micro import write_micro
from edgecc_targets.cortex_m.program import plan
from tests.support.shared import shared_path
from tests.targets.cortex_m.layers import Net, feeds_for, same
from tests.targets.cortex_m.oracle import assert_same_bits, in_micro, sanitized, tool


def tiny(name: str) -> KernelGraph:
    return lower(load_source(shared_path(f"models/tiny/{name}_int8.onnx")).model)


def swelling(seed: int) -> KernelGraph:
    """A small input, wide images with random windows and a residual block, and a small output."""
    net = Net(seed)
    wide = net.conv(net.input(1, net.between(40, 48), 30, 3), 12, same(3))
    inner = net.conv(net.conv(wide, 12, same(5), groups=12), 12)
    image = net.add(Op.HARD_SWISH, (net.combined(Op.ADD, wide, inner),), encoding=net.encoding())
    image = net.conv(image, net.between(5, 9), net.window())
    image = net.pool(net.pick(Op.MAX_POOL, Op.AVERAGE_POOL), image, same(3, 2))
    return net.graph(net.conv(image, 4, Window(strides=(2, 2))))


@pytest.mark.parametrize(("name", "micro_bytes"), [("kws", 16_000), ("vww", 73_728), ("ic", 49_152), ("ad", 768)])
def test_the_arena_is_within_2_kb_of_tflite_micros_activations(name, micro_bytes):
    graph = tiny(name)
    for core in CORES.values():
        assert plan(graph, core).arena.size_bytes <= micro_bytes + 2000, core.name


def test_vww_fits_40_kb_when_asked():
    graph = tiny("vww")
    assert all(plan(graph, core, 40_000).ram_bytes <= 40_000 for core in CORES.values())


@pytest.mark.parametrize(("seed", "share", "core"), [(0, 0.6, M0PLUS), (1, 0.4, M4), (2, 0.01, M0PLUS)])
def test_bands_save_memory_and_change_no_bit(seed, share, core, tmp_path):
    graph, source = swelling(seed), tmp_path / "model.c"
    whole = plan(graph, core)
    manifest = generate(graph, source, core, ram_bytes=int(share * whole.ram_bytes))
    assert manifest.arena_bytes + manifest.stack_bytes <= max(share, 0.4) * whole.ram_bytes
    feeds = feeds_for(graph)
    assert_same_bits(sanitized(source, feeds), in_micro(source, feeds))


@pytest.mark.parametrize("core", [M4, M55])
def test_bands_are_right_in_the_cores_own_instructions(core, tmp_path):
    tool("qemu-system-arm")
    graph, source = swelling(3), tmp_path / "model.c"
    manifest, feeds = generate(graph, source, core, ram_bytes=1), feeds_for(graph)
    assert manifest.arena_bytes < plan(graph, core).arena.size_bytes / 2
    runs = Qemu(source, tmp_path).run(feeds)
    assert_same_bits([run.outputs for run in runs], in_micro(source, feeds))
    assert runs[0].stack_bytes <= manifest.stack_bytes


def test_bands_are_not_used_where_the_model_fits():
    graph = swelling(0)
    program = plan(graph, M4, plan(graph, M4).ram_bytes)
    assert len(program.calls) == len(graph.kernels)


def test_branches_run_one_after_the_other_when_that_takes_less():
    net = Net(0)
    image = net.input(1, 16, 16, 2)
    wide = [net.conv(image, 32) for _ in range(4)]
    program = plan(net.graph(*(net.conv(each, 2) for each in wide)), M0PLUS)
    assert program.arena.size_bytes < 2 * wide[0].size


def test_elementwise_kernels_work_in_place():
    net = Net(0)
    left, right = net.input(1, 1024), net.input(1, 1024)
    net.add(Op.SIGMOID, (net.combined(Op.ADD, left, right),), encoding=net.encoding())
    assert plan(net.graph(), M0PLUS).arena.size_bytes == 2048


def test_dropping_dead_channels_changes_no_bit(tmp_path):
    net = Net(6)
    for window in (Window(), same(3)) * 3:
        image = net.conv(net.input(1, 7, 7, 4), 16, same(3), dead=range(3, 12))
        image = net.conv(net.add(Op.TANH, (image,), encoding=net.encoding(0.01)), 16, window, groups=16, dead=[0, 14])
        net.conv(net.pool(Op.AVERAGE_POOL, image, same(3)), 6, net.pick(Window(), window))
        net.dense(net.reduce(Op.MEAN, image, [1, 2], keep=False), 3)
    graph, source, plain = net.graph(), tmp_path / "model.c", tmp_path / "plain.tflite"
    first, *_ = plan(graph, M0PLUS).graph.kernels
    assert first.outputs[0].shape[3] == 8
    generate(graph, source, M0PLUS)
    write_micro(legal_graph(graph), plain)
    feeds = feeds_for(graph)
    expected = in_micro(source, feeds, plain)
    assert all(len(np.unique(each)) > 1 for each in expected[0].values())
    assert_same_bits(sanitized(source, feeds), expected)
