"""The Tucker-2 decomposition: the same window, between fewer channels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from edgecc.graph.layers import LayerShape
from edgecc.search.choices import Form
from edgecc.search.fitting.problem import LayerProblem

from ..forms.technique import mixing_input, mixing_output
from .polish import Parts, Preconditioner, Structure
from .polished import PolishedTechnique, whitened_of
from .whitened import Whitened, along_outputs, inverse, principal


@dataclass(frozen=True)
class Tucker(Form):
    rank: int = 0
    """The core's outputs."""
    inputs: int = 0
    """The core's inputs."""

    def factors(self, shape: LayerShape) -> tuple[LayerShape, ...] | None:
        if self.inputs > shape.in_channels or self.rank > shape.out_channels:
            return None
        core = replace(shape, in_channels=self.inputs, out_channels=self.rank)
        return mixing_input(shape, self.inputs), core, mixing_output(shape, self.rank)

    def __str__(self) -> str:
        return f"ranks {self.inputs} and {self.rank}"


class FactorizeTucker(PolishedTechnique[Tucker]):
    """Squeeze a convolution's inputs and outputs.

        Conv kxk (C -> O)   =>   Conv 1x1 (C -> R1) -> Conv kxk (R1 -> R2) -> Conv 1x1 (R2 -> O)

    It loses more than CP at equal arithmetic, but the core is still an ordinary convolution: Winograd applies to it,
    and so do accelerators that run depthwise layers badly.
    """

    name = "tucker"
    opt_in = True

    def closed_errors(self, whitened: Whitened) -> Mapping[Tucker, float]:
        step, shape = self.study.channel_step, whitened.shape
        if shape.in_channels <= step or shape.out_channels < step:
            return {}
        inputs, outputs = principal(whitened.kernel.flatten(0, 1))[1], principal(whitened.kernel.flatten(1).T)[1]
        kept = along_outputs(outputs, whitened.kernel @ inputs.T).square().sum(dim=1).cumsum(0).cumsum(1)
        ranks, counts = torch.arange(step, shape.out_channels + 1, step), torch.arange(step, shape.in_channels, step)
        sizes = counts * shape.in_channels + ranks[:, None] * (counts * shape.window.taps + shape.out_channels)
        on_step = kept[ranks - 1][:, counts - 1]

        def form_at(rank: int) -> Tucker:
            """The pair of ranks that keeps the most, of those no larger than this one and inputs in proportion."""
            count = max(step, min(rank * shape.in_channels // shape.out_channels, 2 * rank))
            room = count * shape.in_channels + rank * (count * shape.window.taps + shape.out_channels)
            if rank > shape.out_channels:
                return Tucker(rank, count)
            row, column = divmod(int(on_step.masked_fill(sizes > room, -1).argmax()), len(counts))
            return Tucker(int(ranks[row]), int(counts[column]))

        return {form: 1 - float(kept[form.rank - 1, form.inputs - 1]) for form in self.ladder(shape, form_at)}

    def start(self, problem: LayerProblem, form: Tucker) -> tuple[Structure, Parts]:
        whitened = whitened_of(problem)
        inputs = principal(whitened.kernel.flatten(0, 1))[1][: form.inputs]
        squeezed = whitened.kernel @ inputs.T
        outputs = principal(squeezed.flatten(1).T)[1][: form.rank]
        return _Core(whitened), [inputs, along_outputs(outputs, squeezed), outputs]


class _Core(Structure):
    """The parts are [R1, in], [R2, taps, R1] and [R2, out]."""

    def compose(self, parts: Parts) -> Tensor:
        inputs, core, outputs = parts
        return along_outputs(outputs.T, core @ inputs)

    def preconditioner(self, parts: Parts) -> Preconditioner:
        inputs, core, outputs = parts
        widened, mixed = along_outputs(outputs.T, core).flatten(0, 1), (core @ inputs).flatten(1)
        first, last = inverse(widened.T @ widened), inverse(mixed @ mixed.T)
        before, after = inverse(inputs @ inputs.T), inverse(outputs @ outputs.T)
        return lambda each: [first @ each[0], along_outputs(after, each[1] @ before), last @ each[2]]

    def weights(self, parts: Parts) -> list[Tensor]:
        whitened = self.whitened
        return [
            whitened.inputs.colour(parts[0]),
            whitened.taps.colour(parts[1].mT),
            whitened.outputs.colour(parts[2]).T,
        ]
