"""Channel dependency groups: which channels can be removed, and what must go with each.

A *unit* is the least that can go: one channel of a layer, with all that are tied to it by residual sums, depthwise
and grouped convolutions or gates; or one attention head. A *group* is the units that run through the same values
equally often, so that what removing some of them saves depends only on how many.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ...arrays import Array
from ..values import name_of
from .tracing import FROZEN, Track, trace


@dataclass(frozen=True, eq=False)
class ChannelGroup:
    name: str
    """That of the first node to write it, numbered where one node starts several groups."""
    units: Array
    """Ascending."""
    values: Mapping[str, int]
    """The values that it runs through, in the graph's order, with the channels that one unit has in each."""

    def __len__(self) -> int:
        return len(self.units)


@dataclass(frozen=True, eq=False)
class ChannelMap:
    tracks: Mapping[str, Track]
    """By value name. Values whose channels cannot change are left out."""
    groups: tuple[ChannelGroup, ...]

    def channels(self, group: ChannelGroup, value: str) -> Array:
        """[units, channels of one unit]: where the group lies in a value."""
        units = self.tracks[value].units
        positions = np.flatnonzero(np.isin(units, group.units))
        return positions[np.argsort(units[positions], kind="stable")].reshape(len(group), -1)

    def survivors(self, removed: Array) -> dict[str, Array]:
        """The channels that remain in each value that loses some with these units."""
        kept = {name: np.flatnonzero(~np.isin(track.units, removed)) for name, track in self.tracks.items()}
        return {name: channels for name, channels in kept.items() if len(channels) < len(self.tracks[name].units)}


def map_channels(model: ir.Model, frozen: Collection[str] = ()) -> ChannelMap:
    """The groups of a float model in the normal form. The nodes named in `frozen` keep all their channels."""
    tracks = trace(model, frozen)
    places: defaultdict[int, list[tuple[str, int]]] = defaultdict(list)
    for name, track in tracks.items():
        for unit, count in Counter(track.units.tolist()).items():
            if unit != FROZEN:
                places[unit].append((name, count))
    alike: defaultdict[tuple[tuple[str, int], ...], list[int]] = defaultdict(list)
    for unit, found in places.items():
        alike[tuple(found)].append(unit)

    writers = {value.name: name_of(node) for node in model.graph for value in node.outputs}
    started: Counter[str] = Counter()
    groups = []
    for values, units in alike.items():
        if len(units) > 1:
            writer = writers[values[0][0]]
            started[writer] += 1
            name = writer if started[writer] == 1 else f"{writer}#{started[writer]}"
            groups.append(ChannelGroup(name, np.sort(units), dict(values)))
    return ChannelMap(tracks, tuple(groups))
