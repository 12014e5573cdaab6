"""Write a header that holds seeded inputs, and the outputs that the model gives for them on this machine.

python known_answer.py DIR known_answer.h
"""

import sys
from pathlib import Path

import numpy as np

from edgecc.arrays import Feed
from edgecc_targets.cortex_m.host import HostRunner
from edgecc_targets.cortex_m.manifest import Manifest

PREAMBLE = """#include <stddef.h>
#include <stdint.h>

struct known { size_t bytes; const int8_t *values; };
"""


def table(name: str, feed: Feed) -> str:
    rows = (f"    {{{each.size}, (const int8_t[]){{{','.join(map(str, each.flat))}}}}},\n" for each in feed.values())
    return f"static const struct known {name}[] = {{\n{''.join(rows)}}};\n"


def main(folder: Path, header: Path) -> None:
    source, random = folder / "model.c", np.random.default_rng(0)
    inputs = {slot.name: random.integers(-128, 128, slot.shape, np.int8) for slot in Manifest.beside(source).inputs}
    outputs = HostRunner(source).run(inputs)
    header.write_text(PREAMBLE + table("known_inputs", inputs) + table("known_outputs", outputs), encoding="ascii")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
