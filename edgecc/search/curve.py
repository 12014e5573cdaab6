"""How the planner's damage turns into points of the user's metric, learned from the artifacts that were scored."""

import math
from dataclasses import dataclass, field

# Metrics that count answers grow about as damage does, and those that measure distance as its square root.
_UPWARD_EXPONENT = 1.0
_DOWNWARD_EXPONENT = 0.7
_TINY_DROP = 1e-3


@dataclass
class DropCurve:
    """A power law through the nearest known points."""

    points: list[tuple[float, float]] = field(default_factory=list)
    """(damage, drop)"""

    def add(self, damage: float, drop: float) -> None:
        if damage > 0:
            self.points.append((damage, min(max(drop, _TINY_DROP), 100.0)))

    def damage_for(self, drop: float) -> float:
        """The damage that costs this many points, erring low where the curve is not known."""
        if drop <= 0:
            return 0.0
        near_damage, near_drop = min(self.points, key=lambda point: abs(math.log(point[1] / drop)))
        exponent = self._exponent((near_damage, near_drop), upward=drop > near_drop)
        return float(near_damage * (drop / near_drop) ** (1 / exponent))

    def drop_at(self, damage: float) -> float:
        if damage <= 0:
            return 0.0
        near_damage, near_drop = min(self.points, key=lambda point: abs(math.log(point[0] / damage)))
        exponent = self._exponent((near_damage, near_drop), upward=damage > near_damage)
        return float(min(near_drop * (damage / near_damage) ** exponent, 100.0))

    def _exponent(self, point: tuple[float, float], *, upward: bool) -> float:
        """The slope to the next point in that direction, or the cautious one if there is none."""
        damage, drop = point
        beyond = [each for each in self.points if (each[0] > 1.05 * damage if upward else each[0] < damage / 1.05)]
        if not beyond:
            return _UPWARD_EXPONENT if upward else _DOWNWARD_EXPONENT
        other_damage, other_drop = min(beyond, key=lambda each: abs(math.log(each[0] / damage)))
        slope = math.log(other_drop / drop) / math.log(other_damage / damage)
        return min(max(slope, 0.3), 2.0)
