"""Proposing spans and sizes, each with its measured damage."""

import math
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from edgecc.errors import InputError
from edgecc.graph.analysis.positions import keeps_positions
from edgecc.graph.layers import Pair, layer_of
from edgecc.graph.values import name_of, shape_of
from edgecc.progress import track
from edgecc.search.choices import Choice, Kind, Resolution, Variable
from edgecc.search.frontier import live_values
from edgecc.search.study import Study
from edgecc.search.workload import work_of

from .shrinking import Shrink
from .spans import Span, grid_of, span_of

_SCALES = (13 / 14, 6 / 7, 11 / 14, 5 / 7, 9 / 14, 1 / 2)
_SCOUTING_SCALE = 3 / 4
_SPANS_KEPT = 2
_LEAST_RISE = 1.05
# A span that holds less of the work cannot pay for its resizing.
_LEAST_SHARE = 0.2
# Beside a factorisation's, about half of what a bare trial shows costs accuracy. The rest is lost confidence, which
# recovery restores, and the jitter that any other sampling of the image would cause.
_HARMFUL_SHARE = 0.5
# A span that does so many times the damage of the best, for the work that it saves, wins on no device.
_FAR_WORSE = 1.5


class LowerResolution:
    """Run the network on smaller images inside, from its input or from a later stage on. Its ports do not change.

        224 -> Resize -> 192 -> [ stages ] -> pool -> scores

    A classifier's pool forgets the size. A detector's or segmenter's maps are resized back, and its layers are refitted
    to the source's values at the same places, so its results stay in the source's coordinates.
    """

    name = "resolution"
    kind = Kind.RESOLUTION

    def __init__(self, study: Study) -> None:
        self._study = study
        self._keeps_positions = keeps_positions(study.model.graph)

    def propose(self) -> Iterator[Choice]:
        spans = list(self._spans())
        if len(spans) > 1:
            rates = [self._damage_for_work(span) for span in track(spans, "Trying stages at a smaller size")]
            ranked = sorted(zip(rates, spans, strict=True), key=lambda each: each[0])[:_SPANS_KEPT]
            spans = [span for rate, span in ranked if rate <= _FAR_WORSE * ranked[0][0]]
        for span in spans:
            settings, damage = dict.fromkeys(self._setting(span, scale) for scale in _SCALES), 0.0
            for setting in track([each for each in settings if self._saved_work(each)], "Trying sizes"):
                # A smaller size that seems to do less damage has been lucky, and would hide those before it.
                damage = max(_LEAST_RISE * damage, self._measure(setting))
                yield Choice(Variable(self.kind, "images"), self.name, setting, damage)

    def trial(self, choice: Choice) -> float:
        assert isinstance(choice.setting, Resolution)
        return (self._measure(choice.setting) + self._measure(choice.setting, again=True)) / 2

    def rewrite(self, choices: Sequence[Choice]) -> Shrink:
        (setting,) = (choice.setting for choice in choices)
        assert isinstance(setting, Resolution)
        return Shrink(setting, integer_only=self._study.integer_only)

    def _spans(self) -> Iterator[Span]:
        """From each stage to the end and, where positions are kept, from the input to the end of each stage."""
        model, nodes = self._study.model, list(self._study.model.graph)
        layers = {node: layer.shape.macs for node in nodes if (layer := layer_of(node))}
        if not any(node.op_type == "Conv" for node in layers):
            return
        # A last upsampling would only have to be done twice.
        last = nodes.index(list(layers)[-1])
        end = next((at for at in range(last, len(nodes)) if nodes[at].op_type == "Resize"), len(nodes))
        stages = self._stages(nodes)
        bounds = [(0, end), *((cuts[0], end) for cuts in stages[1:])]
        bounds += [(0, cuts[-1]) for cuts in stages[1:] if self._keeps_positions]
        spans = (span_of(model, set(map(name_of, nodes[start:stop])) - self._study.frozen) for start, stop in bounds)
        for span in {span.nodes: span for span in spans}.values():
            if self._keeps_positions and any(node.op_type == "Gemm" for node in span.nodes):
                continue  # The refit finds a place in the source's images, but not among a dense layer's rows.
            if sum(layers.get(node, 0) for node in span.nodes) >= max(1, _LEAST_SHARE * sum(layers.values())):
                yield span

    def _stages(self, nodes: Sequence[ir.Node]) -> list[list[int]]:
        """For each size of image, the convolutions before which the model holds one image, and the least to resize."""
        live, stages = live_values(self._study.probe.graph), dict[Pair, dict[int, int]]()
        for index, node in enumerate(nodes):
            held = live[name_of(node)]
            if node.op_type == "Conv" and len(held) == 1 and (grid := grid_of(held[0])):
                stages.setdefault(grid, {})[index] = shape_of(held[0])[1]
        return [[at for at, width in cuts.items() if width == min(cuts.values())] for cuts in stages.values()]

    def _setting(self, span: Span, scale: float) -> Resolution:
        """Sides shrink by whole cells of the span's coarsest grid, or by halves where nothing need line up."""
        before, sides = span.pixels[span.entries[0]].grid, []
        for axis, side in enumerate(before):
            cell = round(side / min(each.grid[axis] for each in span.pixels.values()))
            step = cell if self._keeps_positions else max(1, cell // 2)
            sides.append(max(1, side - step * round(side * (1 - scale) / step)))
        return Resolution(frozenset(map(name_of, span.nodes)), before, (sides[0], sides[1]))

    def _damage_for_work(self, span: Span) -> float:
        setting = self._setting(span, _SCOUTING_SCALE)
        return self._measure(setting) / saved if (saved := self._saved_work(setting)) else math.inf

    def _saved_work(self, setting: Resolution) -> int:
        """0 if the model or the back end cannot run at that size."""
        try:
            model = self._shrunk(setting)
        except InputError:
            return 0
        return 0 if self._study.backend.refusals(model) else max(0, work_of(self._study.model) - work_of(model))

    def _shrunk(self, setting: Resolution) -> ir.Model:
        return Shrink(setting).call(self._study.model.clone()).model

    def _measure(self, setting: Resolution, *, again: bool = False) -> float:
        first = next(name_of(node) for node in self._study.model.graph if node.name in setting.nodes)
        bare = self._study.damage_of(lambda: self._shrunk(setting), first, (self.name, setting), again=again)
        return _HARMFUL_SHARE * bare
