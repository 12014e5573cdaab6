"""Proposing widths for each channel group, and cutting the model to those that the planner takes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import cast

import numpy as np
import onnx_ir as ir
import torch

from edgecc.arrays import Array
from edgecc.base.memo import Memo
from edgecc.base.plugins import unknown_name
from edgecc.graph.groups.mapping import ChannelGroup, ChannelMap, map_channels
from edgecc.graph.groups.removal import remove_units
from edgecc.graph.groups.tracing import FROZEN
from edgecc.graph.layers import Layer, layers_of, set_weights
from edgecc.graph.values import name_of
from edgecc.progress import track
from edgecc.search.choices import Choice, Cut, Kind, Variable, Width
from edgecc.search.statistics.observation import LayerStatistics
from edgecc.search.study import Study
from edgecc.search.technique import Pruner
from edgecc.search.trials import spread_over

from .criteria import CRITERIA, Writer
from .members import Members, places_among
from .readers import Reader, compensated

# Close together at first, where most plans stop.
_REMOVED_SHARES = np.array([1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24]) / 32
# These two are shares of the damage of removing a whole group.
_HARMLESS_SHARE = 1e-5
_CALIBRATION_SHARE = 0.1
_LEAST_CALIBRATION = 0.25
_HOPELESS = 1e9


class PruneChannels:
    """Remove channels from every layer that they pass through.

        Conv (C -> M) -> depthwise (M) -> Conv (M -> O)   =>   Conv (C -> m) -> depthwise (m) -> Conv (m -> O)

    The layers that read a removed channel predict it from those that remain, so only its unpredictable part is lost.
    """

    name = "prune"
    kind = Kind.WIDTH
    criteria = tuple(CRITERIA)

    def __init__(self, study: Study, criterion: str = "reconstruction") -> None:
        if criterion not in CRITERIA:
            raise unknown_name("pruning criterion", criterion, CRITERIA)
        self._study = study
        self._criterion_name, self._criterion = criterion, CRITERIA[criterion]
        self._layers = layers_of(study.model)
        self._channels = map_channels(study.model, study.frozen)
        self._orders: dict[str, Array] = {}

    def propose(self) -> Iterator[Choice]:
        measured, scale = {group.name for group in spread_over(self._channels.groups)}, None
        for group in track(self._channels.groups, "Ranking channels"):
            members = Members.of(self._channels, group)
            writers = members.writers(self._layers)
            step = self._step(writers)
            if len(group) <= step or not (readers := members.readers(self._layers, self._study.statistics)):
                continue
            order, damages = self._memo.within(group.name).recall(partial(self._ranking, writers, readers))
            self._orders[group.name] = group.units[order]
            variable = Variable(self.kind, group.name)
            choices = [
                Choice(variable, self.name, self._width(group, kept), float(damages[len(group) - kept - 1]))
                for kept in _widths(damages, step)
            ]
            if scale is None or scale == _HOPELESS or group.name in measured:
                scale = self._calibration(choices, float(damages[-1]))
            yield from (choice.with_damage(scale * choice.damage) for choice in choices)

    def _ranking(self, writers: Sequence[Writer], readers: Sequence[Reader]) -> tuple[Array, Array]:
        """The units in the order of their removal, and the damage of each number of removals."""
        order = self._criterion(writers, readers)
        damages = torch.stack([reader.damages(order) for reader in readers]).sum(dim=0).cumsum(dim=0)
        return order.numpy(), damages.numpy()

    def trial(self, choice: Choice) -> float:
        return self._memo.within(choice.variable, choice.setting).recall(partial(self._tried, choice))

    @cached_property
    def _memo(self) -> Memo:
        return self._study.memo.within(self.name, self._criterion_name, self._study.frozen)

    def _tried(self, choice: Choice) -> float:
        model, removed = self._study.model.clone(), self._removed([choice])
        narrowed = self._channels.survivors(removed)
        start = next(node.name for node in model.graph if node.outputs[0].name in narrowed)
        _prune(model, self._channels, removed, self._layers, self._study.statistics)
        return self._study.probe.damage(model, start=start)

    def rewrite(self, choices: Sequence[Choice]) -> ir.passes.PassBase:
        return _Prune(self._study, self._channels.survivors(self._removed(choices)))

    def gradually(self, choices: Sequence[Choice]) -> Pruner:
        """Each round ranks the units that are left afresh, since training has changed which of them matter."""
        groups = {group.name: group for group in self._channels.groups}
        removed = np.zeros(0, np.int64)

        def prune(progress: float, now: Study) -> ir.passes.PassBase:
            nonlocal removed
            before, layers = self._channels.survivors(removed), layers_of(now.model)
            for choice in track(choices, "Ranking channels"):
                group, width = groups[choice.variable.name], cast(Width, choice.setting)
                members = Members.of(self._channels, group).without(removed, before)
                excess = len(members.units) - round(width.total * (width.kept / width.total) ** progress)
                if excess > 0:
                    removed = np.concatenate([removed, self._ranked(group, members, layers, now)[:excess]])
            after = self._channels.survivors(removed)
            return _Prune(now, {name: places_among(before.get(name), kept) for name, kept in after.items()})

        return prune

    def _ranked(self, group: ChannelGroup, members: Members, layers: Sequence[Layer], now: Study) -> Array:
        """Where dropped blocks have taken every reader, the source's order stands."""
        if readers := members.readers(layers, now.statistics):
            return members.units.take(self._criterion(members.writers(layers), readers).tolist())
        order = self._orders[group.name]
        return order[np.isin(order, members.units)]

    def _calibration(self, choices: Sequence[Choice], whole_damage: float) -> float:
        """Measured over estimated damage, at one width.

        The estimate reads low: the channels that go first are those that the observed samples happened to need least.
        """
        choice = min(choices, key=lambda each: abs(each.damage - _CALIBRATION_SHARE * whole_damage))
        if choice.damage <= _HARMLESS_SHARE * whole_damage:
            return 1.0
        measured = self.trial(choice)
        return max(measured / choice.damage, _LEAST_CALIBRATION) if math.isfinite(measured) else _HOPELESS

    def _removed(self, choices: Sequence[Choice]) -> Array:
        removed = [np.zeros(0, np.int64)]
        for choice in choices:
            assert isinstance(choice.setting, Width)
            removed.append(self._orders[choice.variable.name][: -choice.setting.kept])
        return np.concatenate(removed)

    def _step(self, writers: Sequence[Writer]) -> int:
        """The fewest units that fill whole vectors in every layer: one, for attention heads."""
        per_unit = [
            writer.channels.shape[1] // (1 if writer.layer.shape.depthwise else writer.layer.shape.groups)
            for writer in writers
        ]
        return self._study.channel_step // math.gcd(self._study.channel_step, *(per_unit or [1]))

    def _width(self, group: ChannelGroup, kept: int) -> Width:
        lost = {value: count * (len(group) - kept) for value, count in group.values.items()}
        cuts = [
            Cut(layer.name, lost.get(layer.input_name, 0), lost.get(layer.output_name, 0))
            for layer in self._layers
            if layer.input_name in lost or layer.output_name in lost
        ]
        layers, others = {cut.layer for cut in cuts}, []
        for node in self._study.model.graph:
            if node.name not in layers and any(value.name in lost for value in node.outputs):
                names = [name_of(value) for value in node.outputs if value.name in self._channels.tracks]
                total = sum(len(self._channels.tracks[name].units) for name in names)
                others.append((name_of(node), sum(lost.get(name, 0) for name in names) / total))
        return Width(kept, len(group), tuple(cuts), tuple(others))


def _widths(damages: Array, step: int) -> list[int]:
    """The widths worth pricing, widest first, given the damage of each number of removals."""
    total = len(damages)
    widths = np.arange(step, total, step)
    nearest = np.abs(widths[:, None] - total * (1 - _REMOVED_SHARES)).argmin(axis=0)
    # Dead channels are free to remove, however many there are.
    harmless = widths[damages[total - widths - 1] <= _HARMLESS_SHARE * damages[-1]][:1]
    return sorted({*widths[nearest].tolist(), *harmless.tolist()}, reverse=True)


class _Prune(ir.passes.InPlacePass):
    """Keep only these channels of the source's values. Dropped blocks may have taken some of the values with them."""

    def __init__(self, study: Study, survivors: Mapping[str, Array]) -> None:
        super().__init__()
        self._study = study
        self._survivors = survivors

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        if not self._survivors:
            return ir.passes.PassResult(model, modified=False)
        channels = map_channels(model)
        lost = [
            np.delete(each.units, self._survivors[name])
            for name, each in channels.tracks.items()
            if name in self._survivors
        ]
        removed = np.setdiff1d(np.concatenate([[FROZEN], *lost]), [FROZEN])
        _prune(model, channels, removed, layers_of(self._study.model), self._study.statistics)
        return ir.passes.PassResult(model, modified=bool(len(removed)))


def _prune(
    model: ir.Model,
    channels: ChannelMap,
    removed: Array,
    source_layers: Sequence[Layer],
    statistics: Mapping[str, LayerStatistics],
) -> None:
    kept = channels.survivors(removed)
    observed = {layer.name: layer.weight for layer in source_layers if layer.name in statistics}
    for layer in layers_of(model):
        # A layer that was merged with the one before it no longer reads what was observed.
        unchanged = layer.input_name in kept and np.array_equal(layer.weight, observed.get(layer.name, ()))
        if unchanged and not layer.shape.depthwise:
            set_weights(layer.node, *compensated(layer, statistics[layer.name], kept[layer.input_name]))
    remove_units(model, channels, removed)
