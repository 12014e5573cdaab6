"""Writes operators.md from the front end's rules: `python docs/operator_table.py`."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from edgecc.graph.rewrites.operators.table import operator_notes, refused_operators

PAGE = Path(__file__).with_name("operators.md")

TEMPLATE = """# Operators

<!-- Written by docs/operator_table.py. Edit the rules' notes, not this page. -->

These are the operators that edgecc reads, in every version from opset 7 on. "Constant" means known at compile time,
which includes anything computed from shapes and weights. A back end can still refuse a node, by name: LiteRT, for
example, has no empty tensors and no arithmetic on wide unsigned integers. [models.md](models.md) has the rest of what
a model needs, and the conformance counts.

## With no limits of their own

{plain}

## With notes

| Operators | Note |
|---|---|
{noted}

## Refused

Any other operator is refused by name, unless it is a standard one with only constant inputs or lies after the tensors
given to `--outputs`. Random operators are always refused. Of the standard set, that leaves out:

{refused}
"""


def _listed(operators: Iterable[str]) -> str:
    return ", ".join(f"`{operator}`" for operator in operators)


def page() -> str:
    by_note = defaultdict(list)
    for operator, note in operator_notes().items():
        by_note[note].append(operator)
    return TEMPLATE.format(
        plain=textwrap.fill(_listed(by_note.pop("")), 120),
        noted="\n".join(f"| {_listed(operators)} | {note} |" for note, operators in by_note.items()),
        refused=textwrap.fill(_listed(refused_operators()), 120),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
