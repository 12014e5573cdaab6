from pathlib import Path

import pytest

from edgecc.errors import InputError, LoweringError
from edgecc_targets.cortex_m.board.qemu import Qemu
from edgecc_targets.cortex_m.board.tools import GCC, QEMU
from edgecc_targets.cortex_m.cores import M0PLUS, M4, M7, M33, M55
from edgecc_targets.cortex_m.emulator.building import gcc
from edgecc_targets.cortex_m.emulator.running import Count, Emulator
from edgecc_targets.cortex_m.generate import generate
from tests.targets.cortex_m.boards import small_network, with_body
from tests.targets.cortex_m.layers import feeds_for
from tests.targets.cortex_m.oracle import assert_same_bits, tool

CYCLES = {
    "ldr r2, [r0]; ldr r3, [r0, #4]; ldrsb r2, [r0, #300]": (3, 4),
    "ldr r2, [r0]; nop; ldr r3, [r0]": (3, 5),
    "str r0, [r0]; ldr r2, [r0]; ldr r3, [r2]": (3, 5),
    "mov r2, r0; ldr r3, [r2], #4; ldr r3, [r2]": (3, 5),
    "ldrd r2, r3, [r0]; strd r2, r3, [r0]; ldm r0, {r1, r2, r3}; push {r4, r8}; pop {r4, r8}": (5, 16),
    "movs r2, #1; str r3, [r0]; strb r3, [r0, r2]; str r3, [r0, r2, lsl #2]; udiv r3, r2, r2": (5, 13),
    "movs r2, #3; 1: subs r2, #1; bne 1b": (7, 11),
    "cmp r0, r0; ite ne; movne r2, #1; moveq r2, #2": (4, 4),
    ".rept 1500; ldr r2, [r0]; .endr": (1500, 1501),  # longer than a block is translated
}


def model_doing(body: str, folder: Path) -> Path:
    generate(small_network(), folder / "model.c", M4)
    return with_body(folder / "model.c", body)


def test_instructions_cost_what_the_model_says(tmp_path):
    def count(code: str) -> Count:
        clobbers = '"r0", "r1", "r2", "r3", "cc", "memory"'
        lines = f"mov r0, %0; {code}; nop".replace("; ", "\\n")
        timed = f'MODEL_ON_KERNEL(0); __asm__ volatile("{lines}" : : "r"(arena) : {clobbers}); MODEL_ON_KERNEL(3);'
        return Emulator(model_doing(timed, tmp_path), gcc(M4.name)).counts()[0]

    tool(GCC)
    empty, counts = count(""), {code: count(code) for code in CYCLES}
    assert {
        code: (each.instructions - empty.instructions, each.cycles - empty.cycles) for code, each in counts.items()
    } == CYCLES


@pytest.mark.parametrize("core", [M0PLUS, M4])
def test_outputs_and_counts_agree_with_qemu(core, tmp_path):
    tool(GCC), tool(QEMU)
    graph, source = small_network(), tmp_path / "model.c"
    generate(graph, source, core)
    feed, emulator = feeds_for(graph)[0], Emulator(source, gcc(core.name))
    (run,) = Qemu(source, tmp_path).run([feed])
    assert_same_bits([emulator.run(feed)], [run.outputs])
    assert [count.instructions for count in emulator.counts(feed)] == pytest.approx(run.counts, abs=20)


@pytest.mark.parametrize("core", [M4, M7, M33])
def test_zig_builds_the_dsp_path_and_not_its_stand_in(core, tmp_path):
    manifest = generate(small_network(), tmp_path / "model.c", core)
    counted = sum(count.instructions for count in Emulator(tmp_path / "model.c").counts())
    assert counted == pytest.approx(sum(step.instructions for step in manifest.kernels), rel=0.2)


@pytest.mark.parametrize("place", ["(char *)arena + MODEL_ARENA_BYTES", "(char *)(uintptr_t)model_run"])
def test_a_write_past_the_arena_or_to_flash_is_a_fault(place, tmp_path):
    with pytest.raises(LoweringError, match="faulted"):
        Emulator(model_doing(f"MODEL_ON_KERNEL(0); *(volatile char *)({place}) = 1;", tmp_path)).invoke()


def test_what_cannot_be_built_or_run_is_refused(tmp_path):
    source = model_doing("not C", tmp_path)
    with pytest.raises(InputError, match="cannot build"):
        Emulator(source)
    with pytest.raises(InputError, match="no-such-compiler is not installed"):
        Emulator(source, ["no-such-compiler"])
    with pytest.raises(InputError, match="--device qemu"):
        Emulator(source, core=M55.name)
