"""Proposing blocks to drop, each with its measured damage, and dropping those that the planner takes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass
from torch import Tensor

from edgecc.arrays import Array
from edgecc.graph.analysis.blocks import Block, blocks_of, drop
from edgecc.graph.in_torch.graph import Inputs
from edgecc.progress import track
from edgecc.search.choices import Choice, Drop, Kind, Variable
from edgecc.search.study import Study
from edgecc.search.trials import MOST_TRIALS

from .merge import MergeLinearLayers, pairs_of

# Adding the mean costs a pass over the tensor, so it must take away this much of the damage.
_WORTHWHILE_GAIN = 0.2


class DropBlocks:
    """Remove a residual branch, or replace it by its mean where that does much less damage.

        x --> [ branch ] --> Add --> y    =>    x --> y
          `-------------------^

    The refit that follows has the next branch write what this one did. Layers that end up adjacent are merged.
    """

    name = "depth"
    kind = Kind.BLOCK

    def __init__(self, study: Study) -> None:
        self._study = study
        self._drops: dict[Variable, tuple[Block, Array | None]] = {}
        self._merges: dict[Variable, tuple[str, str]] = {}
        self._damages: dict[Variable, float] = {}

    def propose(self) -> Iterator[Choice]:
        yield from self._propose_merges()
        frozen = self._study.frozen
        blocks = [block for block in blocks_of(self._study.model) if frozen.isdisjoint([block.join, *block.branch])]
        heaviest = set(sorted(blocks, key=lambda block: -block.macs)[:MOST_TRIALS])
        blocks = [block for block in blocks if block in heaviest]
        memo = self._study.memo.within(self.name, [block.join for block in blocks])
        means = memo.recall(lambda: self._means(blocks)) if blocks else {}
        for block in track(blocks, "Trying blocks"):
            bare, centred = (self._measure(block, mean) for mean in (None, means[block.join]))
            variable = Variable(self.kind, block.join)
            if centred < (1 - _WORTHWHILE_GAIN) * bare:
                self._drops[variable], nodes, damage = (block, means[block.join]), block.branch, centred
            else:
                self._drops[variable], nodes, damage = (block, None), block.branch | {block.join}, bare
            self._damages[variable] = damage
            yield Choice(variable, self.name, Drop(nodes), damage)

    def trial(self, choice: Choice) -> float:
        if choice.variable in self._merges:
            return 0.0
        return (self._damages[choice.variable] + self._measure(*self._drops[choice.variable], again=True)) / 2

    def rewrite(self, choices: Sequence[Choice]) -> ir.passes.PassBase:
        taken = {choice.variable for choice in choices}
        merged = {names for variable, names in self._merges.items() if variable in taken}
        # The planner has priced the source's own pairs as two layers, unless it chose to merge them.
        apart = {pair.names for pair in pairs_of(self._study.model, ())} - merged
        drops = dict(each for variable, each in self._drops.items() if variable in taken)
        return ir.passes.Sequential(_Drop(drops), MergeLinearLayers(self._study.frozen, apart))

    def _propose_merges(self) -> Iterator[Choice]:
        """A merge is priced as losing the lighter layer, so it is offered only where it saves at least that."""
        for pair in pairs_of(self._study.model, self._study.frozen):
            lighter, heavier = pair.by_weight
            variable = Variable(self.kind, lighter.name)
            if pair.merged.macs <= heavier.shape.macs and variable not in self._merges:
                self._merges[variable] = pair.names
                yield Choice(variable, self.name, Drop(frozenset([lighter.name])), 0.0)

    def _means(self, blocks: Sequence[Block]) -> dict[str, Array]:
        """Each branch's mean by channel, shaped to broadcast."""
        by_join = {block.join: block for block in blocks}
        found: defaultdict[str, list[Tensor]] = defaultdict(list)

        def watch(node: ir.Node, inputs: Inputs, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
            if (block := by_join.get(node.name or "")) and (branch := inputs[block.operand]) is not None:
                shape = [
                    size if axis == block.channel_axis + 1 or not axis else 1 for axis, size in enumerate(branch.shape)
                ]
                found[block.join].append(branch.sum_to_size(shape) * (torch.Size(shape).numel() / branch.numel()))
            return outputs

        self._study.probe.damage(hook=watch)
        return {join: torch.cat(means).mean(dim=0).numpy() for join, means in found.items()}

    def _measure(self, block: Block, mean: Array | None, *, again: bool = False) -> float:
        def edited() -> ir.Model:
            return _Drop({block: mean})(self._study.model.clone()).model

        return self._study.damage_of(edited, block.join, (self.name, block.join, block.branch, mean), again=again)


class _Drop(ir.passes.InPlacePass):
    def __init__(self, means: Mapping[Block, Array | None]) -> None:
        super().__init__()
        self._means = means

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        for block, mean in self._means.items():
            drop(model, block, mean)
        RemoveUnusedNodesPass()(model)
        return ir.passes.PassResult(model, modified=bool(self._means))
