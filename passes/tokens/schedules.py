"""Allotting merges between blocks, so that each amount of work is saved with the least damage."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from edgecc.arrays import Array
from edgecc.graph.layers import layer_of
from edgecc.graph.values import shape_of

from .matching import capacity
from .stack import Stack

Counts = tuple[int, ...]
"""One for each block."""

_WORK_SHARES = (0.85, 0.76, 0.68, 0.61, 0.55, 0.49, 0.43, 0.37)
# Damage grows with this power of the share of tokens that one merge takes, and with this of how far they have thinned.
_SHARE_POWER, _THINNING_POWER = 2.7, 2.3
_MOST_LENGTHS = 100
_RATES = np.geomspace(1e-4, 1e4, 400)
# In the time of a dense layer's multiply-adds: attention's, the matching's in floats, and its passes over an element.
_ATTENTION_MACS, _MATCHING_MACS, _ELEMENT_MACS = 3, 6, 400


class Schedule(NamedTuple):
    counts: Counts
    work: float
    """The share of the stack's that is left."""


def _damage_curve(stack: Stack, before: Array, after: Array) -> Array:
    """The damage of a merge between these lengths, at a block whose sensitivity is 1."""
    return np.asarray(np.maximum(1 - after / before, 0) ** _SHARE_POWER * (stack.tokens / before) ** _THINNING_POWER)


def allot(stack: Stack, sensitivities: Mapping[int, float]) -> list[Schedule]:
    """Schedules from slight to strong, which merge only at the blocks that have a sensitivity.

    At each rate of damage to work, the best is a shortest path through the lengths that the sequence may have.
    """
    protected, step = len(stack.protected), -(-stack.tokens // _MOST_LENGTHS)
    lengths = np.arange(stack.tokens, protected, -step)
    before, after = lengths[:, None], lengths[None, :]
    counts = before - after
    barred = np.where((counts >= 0) & (counts <= np.vectorize(capacity)(before - protected)), 0, np.inf)
    matching = stack.width * (_MATCHING_MACS * (before / 2 + counts) * before / 2 + _ELEMENT_MACS * before)
    works = _works(stack, lengths)
    whole, typical = works[:, 0].sum(), float(np.mean([*sensitivities.values()]))
    damages = [
        barred + sensitivities[index] / typical * _damage_curve(stack, before, after)
        if index in sensitivities
        else np.where(counts, np.inf, 0)
        for index in range(len(stack.blocks))
    ]
    spent = [(each + (counts > 0) * matching) / whole for each in works[1:]]
    paths = {_shortest([one + rate * other for one, other in zip(damages, spent, strict=True)]) for rate in _RATES}
    found = [
        Schedule(tuple((-np.diff(lengths[list(path)])).tolist()), works[np.arange(len(path)), path].sum() / whole)
        for path in sorted(paths)
        if path[-1]
    ]
    nearest = (min(found, key=lambda each: abs(each.work - share)) for share in _WORK_SHARES if found)
    return list(dict.fromkeys(nearest))


def _works(stack: Stack, lengths: Array) -> Array:
    """[stages, lengths]: the multiply-adds before the first join, and after each."""
    works, shares = np.zeros((len(stack.blocks) + 1, len(lengths))), lengths / stack.tokens
    for node, stage in stack.stages.items():
        if layer := layer_of(node):
            works[stage] += layer.shape.macs * shares
        elif node.op_type == "MatMul":
            macs = prod(shape_of(node.outputs[0])) * shape_of(node.inputs[0])[-1]
            works[stage] += _ATTENTION_MACS * macs * shares**2
    if stack.may_discard_at(stack.blocks[-1]):
        works[-1] = 0
    return works


def _shortest(costs: Sequence[Array]) -> tuple[int, ...]:
    """The states on the cheapest way from the first, given each step's cost from every state to every other."""
    totals, origins = np.where(np.arange(len(costs[0])), np.inf, 0), []
    for cost in costs:
        through = totals[:, None] + cost
        origins.append(through.argmin(axis=0))
        totals = through.min(axis=0)
    path = [int(totals.argmin())]
    for origin in reversed(origins):
        path.append(int(origin[path[-1]]))
    return tuple(path[::-1])
