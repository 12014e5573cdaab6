"""The cheapest artifact within the accuracy floor: the fastest, or after a miss the nearest to the limits.

Planned damage only suggests where the floor lies. It may be far too high for one precision, or blind to the one region
that ruins a class. So built attempts bracket the floor, and what the planner would never offer is tried as well.
"""

import math
from collections import deque
from collections.abc import Iterable

from ..base.options import Effort
from ..search.choices import Choice, Kind, Plan, Setting, Variable
from ..search.curve import DropCurve
from ..search.prices import Price
from ..search.proposals import STRUCTURAL
from ..search.solver import Goal
from .attempt import Attempt
from .attempts import Attempts
from .planner import Kinds, Planner
from .policy import Policy

_STRUCTURAL_BUILDS = {Effort.QUICK: 2, Effort.NORMAL: 3, Effort.THOROUGH: 5}
_HALVING_BUILDS = {Effort.QUICK: 4, Effort.NORMAL: 4, Effort.THOROUGH: 8}
_FIRST_BUILDS, _LATER_BUILDS, _CUT_DOWN_BUILDS = 3, 2, 2
_WORTHWHILE_GAIN, _MUCH_GAIN = 1.05, 1.25
_WORTHWHILE_SHRINKING = 1.1
# From this size on, a structural build takes minutes. A second must then promise this gain over the first.
_SLOW_MACS, _GAIN_WORTH_MINUTES = 2e8, 1.15
# A wider interval than this is a guard's, and no standard error.
_MOST_DOUBT = 0.35
_PRECISION: Kinds = (Kind.PRECISION,)
_ALGORITHM: Kinds = (Kind.ALGORITHM,)
_LEAST_RETREAT, _MOST_RETREAT = 0.7, 0.1
# Two damages further apart than this leave room for a plan between them.
_WIDE = 3.0
# A failure with so many times the drop of the best attempt, and of half the floor, is no near miss.
_CLIFF = 5.0


class FloorSearch:
    """It starts from an attempt within the floor, and adds to `attempts`."""

    def __init__(self, policy: Policy, planner: Planner, attempts: Attempts, start: Attempt) -> None:
        self._policy, self._planner, self._attempts = policy, planner, attempts
        self._best, self._tried = start, list[Attempt]()
        self._builds_slowly = start.footprint.macs >= _SLOW_MACS and policy.effort is not Effort.THOROUGH
        missed = Price(*(amount > ceiling for amount, ceiling in zip(start.price, planner.ceilings, strict=True)))
        self._weights = Price(*map(float, missed)) if any(missed) else Price(ms=1.0)
        self._cost = Goal(Price(), planner.ceilings).excess if any(missed) else lambda price: price.ms
        self._capped, self._uncapped = (
            Price(*(math.inf if is_missed else ceiling for is_missed, ceiling in zip(missed, each, strict=True)))
            for each in (planner.capped, planner.ceilings)
        )

    def run(self, stages: Iterable[Kinds]) -> None:
        """Each stage lets more kinds of choice compete."""
        policy, kinds = self._policy, Kinds()
        if not policy.wants_speed:
            self._try((), self._planner.solve((), Goal(self._weights, self._uncapped))[0])
        for kinds in stages:
            if kinds == _ALGORITHM:
                self._algorithms()
            elif kinds != _PRECISION:
                self._structure(kinds)
            elif policy.is_cut_down:
                self._bracket(kinds, _CUT_DOWN_BUILDS)
            else:
                self._precisions()
        if policy.wants_speed and Kind.PRECISION in kinds:
            self._shrink()

    def retreat(self, kinds: Kinds, fallback: Attempt, damage: float) -> None:
        """After the audit turned an attempt down, build at this damage if that beats the fallback."""
        self._best = fallback
        self._try(kinds, self._plan(kinds, damage))

    def _structure(self, kinds: Kinds) -> None:
        """These builds are slow, so there are more only while the nearest failure shows much to gain."""
        self._bracket(kinds, _STRUCTURAL_BUILDS[self._policy.effort])
        for _ in range(_LATER_BUILDS):
            best = self._cost(self._best.price)
            failed = (self._cost(each.price) for each in self._tried if not self._attempts.within_floor(each))
            if _MUCH_GAIN * max((cost for cost in failed if cost < best), default=best) < best:
                self._bracket(kinds, 1)

    def _precisions(self) -> None:
        self._bracket(_PRECISION, _FIRST_BUILDS)
        # The result is then no slower than what a plain --precision gives.
        for plan in sorted(self._planner.uniform_plans(), key=lambda plan: self._predicted(_PRECISION, plan)):
            self._try(_PRECISION, plan)
        self._bracket(_PRECISION, _LATER_BUILDS)
        best = self._best
        failed = [each for each in self._tried if not self._attempts.within_floor(each)]
        boldest = min(failed, key=lambda each: self._cost(each.price), default=best)
        is_worthwhile = _WORTHWHILE_GAIN * self._cost(boldest.price) < self._cost(best.price)
        is_cliff = all(
            each.high_drop > _CLIFF * max(best.high_drop, self._policy.limits.max_drop / 2) for each in failed
        )
        if is_worthwhile and is_cliff:
            self._isolate_culprits(boldest.plan)

    def _algorithms(self) -> None:
        """The stated precision has been built. Its drop is mostly doubt, and says little of what more would cost."""
        allowance = self._best.plan.damage + self._attempts.allowance(DropCurve())
        if self._try(_ALGORITHM, self._plan(_ALGORITHM, allowance)):
            self._bracket(_ALGORITHM, _LATER_BUILDS)

    def _bracket(self, kinds: Kinds, most_builds: int) -> None:
        """Close in on the floor from both sides."""
        for _ in range(most_builds):
            allowances = filter(self._may_pay, self._allowances(kinds))
            if not any(self._try(kinds, self._plan(kinds, allowance)) for allowance in allowances):
                return

    def _may_pay(self, allowance: float) -> bool:
        """Whether a second slow build is worth planning. A rough plan tells, without the trials of a real one."""
        best = self._best
        if not (self._builds_slowly and self._policy.wants_speed and best.plan.of_kind(*STRUCTURAL)):
            return True
        now, then = self._planner.frontier([best.plan.damage, allowance])
        return _GAIN_WORTH_MINUTES * then.ms <= now.ms

    def _allowances(self, kinds: Kinds) -> list[float]:
        """The damage to plan for next, and a bolder one in case that buys nothing and the curve may be wrong."""
        barred = self._planner.barred
        known = [each for each in self._tried if not barred & each.plan.settings]
        curve = DropCurve()
        for each in known:
            curve.add(each.plan.damage, each.high_drop)
        allowance, safe = self._attempts.allowance(curve, self._doubt(kinds)), self._best.plan.damage
        failures = [each.plan.damage for each in known if not self._attempts.within_floor(each)]
        if not (failures := [damage for damage in failures if damage > safe]):
            # A drop that is mostly the doubt of a few samples does not grow with damage.
            usual = self._attempts.allowance(DropCurve())
            return [allowance, usual] if usual > _WIDE * max(allowance, safe) else [allowance]
        # A cliff makes the curve retreat too far, and a plateau just above the floor too little.
        unsafe = min(failures)
        middle = math.sqrt(safe * unsafe)
        least = max(_MOST_RETREAT * unsafe, middle if unsafe > _WIDE * safe else 0.0)
        allowance = min(max(allowance, least), max(_LEAST_RETREAT ** len(failures) * unsafe, middle))
        return [allowance, math.sqrt(allowance * unsafe)] if unsafe > _WIDE * allowance else [allowance]

    def _doubt(self, kinds: Kinds) -> float:
        """How far the audit may stray from the select samples, where a refusal would waste a slow build."""
        accuracy = self._best.accuracy
        if not self._builds_slowly or Kind.FORM not in kinds or accuracy is None or accuracy.high <= 0:
            return 0.0
        return min(1 - accuracy.drop / accuracy.high, _MOST_DOUBT)

    def _isolate_culprits(self, failed: Plan) -> None:
        """The drop is a cliff, so a few regions are to blame. Halve the suspects, and keep each half that passes."""
        attempts, builds_left = self._attempts, _HALVING_BUILDS[self._policy.effort]
        cleared = self._planner.changed(self._best.plan, ())
        suspects = [each for each in failed.of_kind(Kind.PRECISION) if each not in cleared.choices]
        groups = deque(_halves(suspects))
        while groups and builds_left:
            plan = self._planner.changed(cleared, group := groups.popleft())
            builds_left -= self._try(_PRECISION, plan, rival=cleared)
            if (attempt := attempts.known(plan)) and attempts.within_floor(attempt):
                cleared = plan
            elif attempt or self._failure_within(plan):
                groups += _halves(group)
        # Later stages would otherwise take them up again, and every build would fail.
        self._planner.barred |= Plan(tuple(suspects)).settings - cleared.settings

    def _shrink(self) -> None:
        """Narrow the weights that cost no time either way, such as an embedding table's."""
        best = self._best
        kinds = (*{each.variable.kind for each in best.plan.of_kind(*STRUCTURAL)}, Kind.PRECISION)
        damage = max(self._allowances(_PRECISION)[0], best.plan.damage / _LEAST_RETREAT)
        plan = self._planner.smallest_as_fast(kinds, best.plan, damage)
        before, after = (self._planner.price(kinds, each).size_bytes for each in (best.plan, plan))
        if _WORTHWHILE_SHRINKING * after < before:
            self._attempts.of(plan)

    def _plan(self, kinds: Kinds, allowance: float) -> Plan:
        goal = Goal(
            self._weights._replace(damage=0.01 / max(allowance, 1e-12)), self._capped._replace(damage=allowance)
        )
        plan = self._planner.solve(kinds, goal)[0]
        if (failed := self._failure_within(plan)) and (less := _LEAST_RETREAT * failed.damage) < allowance:
            return self._plan(kinds, less)
        return plan

    def _failure_within(self, plan: Plan) -> Plan | None:
        """A plan outside the floor that this one only adds losses to. Building this one would be in vain."""
        failed = (each.plan for each in self._tried if not self._attempts.within_floor(each))
        return next((each for each in failed if _losses(each) < _losses(plan)), None)

    def _predicted(self, kinds: Kinds, plan: Plan) -> float:
        return self._cost(self._planner.price(kinds, plan))

    def _try(self, kinds: Kinds, plan: Plan, rival: Plan | None = None) -> bool:
        """Build a new plan that promises a gain. Both sides are predictions, so that the cost model's bias cancels."""
        attempts, rival = self._attempts, rival or self._best.plan
        is_tried = any(each.plan.settings == plan.settings for each in self._tried)
        is_slight = _WORTHWHILE_GAIN * self._predicted(kinds, plan) > self._predicted(kinds, rival)
        if is_tried or is_slight or self._failure_within(plan):
            return False
        self._tried.append(attempt := attempts.of(plan))
        self._planner.correct(kinds, plan, attempt.price)
        if attempts.within_floor(attempt) and self._cost(attempt.price) < self._cost(self._best.price):
            self._best = attempt
        return True


def _losses(plan: Plan) -> set[tuple[Variable, Setting]]:
    return Plan(tuple(each for each in plan if each.is_lossy)).settings


def _halves(choices: list[Choice]) -> list[list[Choice]]:
    middle = len(choices) // 2
    return [choices[:middle], choices[middle:]] if middle else []
