"""Proposing schedules of token merging, each with its measured damage, and applying the one that the planner takes."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import cast

import numpy as np
import onnx_ir as ir

from edgecc.arrays import Array
from edgecc.errors import InputError
from edgecc.progress import track
from edgecc.search.choices import Choice, Kind, Merging, Variable
from edgecc.search.study import Study

from .matching import capacity
from .schedules import Counts, allot
from .shortening import shorten
from .stack import Stack, stacks_of

_MOST_BLOCKS_TRIED = 6
_TRIAL_SHARE = 0.35
_MOST_LUCK = 2.0
_LEAST_DAMAGE = 1e-12
_WAY_OUT = "Make the plan again, without --plan."


class MergeTokens:
    """Merge a transformer's most alike tokens after the attention of some blocks, so that later layers have fewer.

        attention --> Add --> MLP --> ...    =>    attention --> Add --> merge --> MLP --> ... --> un-merge

    Class and register tokens are never merged. Where only they are read, the last block discards the rest, which is
    exact. Where every token is read, each gets the result of the one that it went into.
    """

    name = "tokens"
    kind = Kind.TOKENS

    def __init__(self, study: Study) -> None:
        self._study = study

    def propose(self) -> Iterator[Choice]:
        if (stack := self._stack) is None or not (blocks := self._free_blocks(stack)):
            return
        if stack.may_discard_at(stack.blocks[blocks[-1]]):
            blocks.pop()
            if self._is_runnable(exact := _setting(stack, (0,) * len(stack.blocks))):
                yield self._choice(exact, 0.0)
        if not blocks or self._study.integer_only or not self._is_runnable(_alone(stack, blocks[0])):
            return
        if schedules := allot(stack, self._sensitivities(stack, blocks)):
            settings, works = [_setting(stack, each.counts) for each in schedules], [each.work for each in schedules]
            measured = np.array([self._measure(each) for each in track(settings, "Trying schedules")])
            damages = _trend(works, measured, works).clip(measured / _MOST_LUCK, measured * _MOST_LUCK)
            yield from map(self._choice, settings, np.maximum.accumulate(damages).tolist())

    def trial(self, choice: Choice) -> float:
        return choice.damage and (choice.damage + self._measure(cast(Merging, choice.setting), again=True)) / 2

    def rewrite(self, choices: Sequence[Choice]) -> ir.passes.PassBase:
        (choice,) = choices
        return self._pass_for(cast(Merging, choice.setting))

    @cached_property
    def _stack(self) -> Stack | None:
        """The heaviest."""
        stacks = stacks_of(self._study.model)
        return max(stacks, key=lambda each: len(each.blocks) * each.tokens * each.width**2, default=None)

    def _choice(self, setting: Merging, damage: float) -> Choice:
        return Choice(Variable(self.kind, self.name), self.name, setting, damage)

    def _free_blocks(self, stack: Stack) -> list[int]:
        """Those after which no node is frozen."""
        frozen = [stage for node, stage in stack.stages.items() if node.name in self._study.frozen]
        return list(range(max(frozen, default=0), len(stack.blocks)))

    def _is_runnable(self, setting: Merging) -> bool:
        return not self._study.backend.refusals(self._merged(setting))

    def _sensitivities(self, stack: Stack, blocks: list[int]) -> dict[int, float]:
        """From one merge at each of a few blocks."""
        tried = sorted({blocks[round(at)] for at in np.linspace(0, len(blocks) - 1, _MOST_BLOCKS_TRIED)})
        damages = [self._measure(_alone(stack, index)) for index in track(tried, "Trying blocks")]
        return dict(zip(blocks, _trend(tried, np.array(damages), blocks).tolist(), strict=True))

    def _measure(self, setting: Merging, *, again: bool = False) -> float:
        start, facts = setting.counts[0][0], (self.name, setting.counts)
        return self._study.damage_of(lambda: self._merged(setting), start, facts, again=again)

    def _merged(self, setting: Merging) -> ir.Model:
        return self._pass_for(setting)(self._study.model.clone()).model

    def _pass_for(self, setting: Merging) -> ir.passes.PassBase:
        stack, counts = self._stack, dict(setting.counts)
        if stack is None or stack.tokens != setting.tokens:
            has = "no transformer whose tokens can be merged" if stack is None else f"{stack.tokens}"
            raise InputError(f"the plan merges some of {setting.tokens} tokens, but the model has {has}", _WAY_OUT)
        names = [block.name for block in stack.blocks]
        if unknown := [name for name in counts if name not in names]:
            raise InputError(f"the plan merges tokens at {unknown[0]!r}, which ends no attention block", _WAY_OUT)
        fitted = _fitted(stack, names, counts)
        if wrong := [name for name, count in counts.items() if fitted[name] != count]:
            name = wrong[0]
            raise InputError(f"the plan merges {counts[name]} tokens at {name!r}, where {fitted[name]} fit", _WAY_OUT)
        return _Merge(names, counts)


class _Merge(ir.passes.InPlacePass):
    def __init__(self, names: Sequence[str], counts: dict[str, int]) -> None:
        """`names` are the source's blocks, in order."""
        super().__init__()
        self._names, self._counts = names, counts

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        stack = next((each for each in stacks_of(model) if any(one.name in self._names for one in each.blocks)), None)
        if stack is not None:
            shorten(model, stack, _fitted(stack, self._names, self._counts))
        return ir.passes.PassResult(model, modified=stack is not None)


def _fitted(stack: Stack, names: Sequence[str], counts: dict[str, int]) -> dict[str, int]:
    """The counts for the blocks that are left. What a dropped block was to merge falls to those after it."""
    blocks, fitted = {block.name: block for block in stack.blocks}, {}
    free, owed = stack.tokens - len(stack.protected), 0
    discards = sum(counts.values()) == free
    for name in names:
        owed += max(counts.get(name, 0), 0)
        if name in blocks:
            fitted[name] = free if discards and stack.may_discard_at(blocks[name]) else min(owed, capacity(free))
            free, owed = free - fitted[name], owed - fitted[name]
    return fitted


def _trend(places: Sequence[float], damages: Array, wanted: Sequence[float]) -> Array:
    """A smooth curve through the damages. A few samples do most of each, so the planner would take the lucky ones."""
    curve = np.polyfit(places, np.log(np.maximum(damages, _LEAST_DAMAGE)), min(2, len(set(places)) - 1))
    return np.asarray(np.exp(np.polyval(curve, wanted)))


def _alone(stack: Stack, index: int) -> Merging:
    count = round(_TRIAL_SHARE * (stack.tokens - len(stack.protected)))
    return _setting(stack, tuple(count * (each == index) for each in range(len(stack.blocks))))


def _setting(stack: Stack, counts: Counts) -> Merging:
    """With all that is left discarded at the last block, where that is exact."""
    if stack.may_discard_at(stack.blocks[-1]):
        counts = (*counts[:-1], stack.tokens - len(stack.protected) - sum(counts[:-1]))
    named = zip((block.name for block in stack.blocks), counts, strict=True)
    return Merging(tuple((name, count) for name, count in named if count), stack.tokens)
