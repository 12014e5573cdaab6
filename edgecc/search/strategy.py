"""The outer loop: plan, build, measure and score, then correct and plan again.

Cheap remedies come first. Exact rewrites are tried before lower precision, and that before changes of structure.
"""

import math
from functools import cached_property

import onnx_ir as ir

from ..cost.memory import footprint
from ..job import Job
from ..options import Effort
from ..precision import Precision
from .building import Builder
from .choices import Kind, Plan
from .curve import DropCurve
from .outlook import Outlook, ceilings_of
from .planner import Goal
from .planning import Kinds, Planning
from .proposals import STRUCTURAL, Proposals
from .sketch import Price
from .study import Study
from .workbench import Attempt, Workbench

_REHEARSALS = 4
_PRECISION_BUILDS = 5
_STRUCTURAL_BUILDS = {Effort.QUICK: 2, Effort.NORMAL: 3, Effort.THOROUGH: 5}
# The audit samples will disagree a little with the select samples, so the search aims below the floor.
_AIM = 0.85
# Two timings of one file differ by about this much.
_TIMING_MARGIN = 0.02
# Real weights may need a rescaling kernel or two that a rehearsal's do not, and building again takes minutes.
_REHEARSAL_MARGIN = 0.01
# Structural damage rises steeply with speed, so slack is dear there, unless timings on another device are dearer.
_NEARLY_USED, _FAIRLY_USED = 0.975, 0.93
# A plan that is predicted to miss by less than this may yet fit.
_WORTH_A_TIMING = 1.15
_FIRST_DAMAGE_PER_POINT = 0.02
_RUINOUS_DAMAGE_PER_POINT = 0.25
_WORTHWHILE_SPEEDUP = 1.05
_TIE_BREAK = 1e-5


class Search:
    def __init__(self, job: Job, workbench: Workbench) -> None:
        self._job, self._workbench = job, workbench
        self._ceilings, self._max_drop = ceilings_of(job), job.limits.max_drop
        self._kinds_tried: Kinds = ()
        self.attempts: list[Attempt] = []
        self.curve = DropCurve()
        self.last_built: tuple[Plan, ir.Model] | None = None
        """The latest lossy model, noted before any device is asked about it."""

    def best(self) -> Attempt:
        """The artifact that best meets the job's goal or, if none meets it, the nearest."""
        job = self._job
        if job.keeps_source_scales:
            self.attempts.append(self._workbench.make(Plan(), job.source.model))
            if self._fits(self.attempts[0]) or not job.has_data:
                return self.attempts[0]
        if job.precision not in (None, Precision.FP32):
            start = self._at_stated_precision(job.precision, math.inf)
        elif job.limits.size_bytes and not job.limits.budget_ms:
            start = self._attempt(self._hastened())
        else:
            start = self._attempt(Plan())
        return self._fastest(start) if job.wants_speed and self._fits(start) else self._most_accurate(start)

    def safer_than(self, rejected: Attempt) -> Attempt | None:
        """What to fall back on when the audit overrules the select samples, if the limits leave room for anything."""
        job, damage = self._job, rejected.plan.damage
        safer = [each for each in self.attempts if self._passes(each) and each.plan.damage < 0.9 * damage]
        if not safer and job.precision and self._may_raise and damage > 0:
            safer = list(filter(self._passes, [self._at_stated_precision(job.precision, damage / 2)]))
        return min(safer, key=lambda each: each.latency.ms, default=None)

    def unbuilt_points(self, chosen: Attempt) -> list[tuple[Price, float]]:
        """Prices and drops of plans around the chosen one, as far as what was observed allows."""
        if not self._kinds_tried or not self.curve.points:
            return []
        centre = chosen.plan.damage or min(damage for damage, _ in self.curve.points)
        prices = self._planning.frontier(self._kinds_tried, [centre * 2.0**step for step in (-3, -2, -1, 1, 2, 3)])
        return [(price, self.curve.drop_at(price.damage)) for price in dict.fromkeys(prices)]

    # The two goals.

    def _most_accurate(self, start: Attempt) -> Attempt:
        """With limits from the user: the least damage that meets them all."""
        if self._passes(start):
            return start
        self._planning.correct((), start.plan, start.price)
        nearest_plan = start.plan
        for kinds, ceilings in self._remedies():
            plan, fits = self._settle(kinds, ceilings)
            if fits:
                attempt = self._build_within(kinds, ceilings, plan)
                if self._passes(attempt):
                    return attempt
            elif not plan.of_kind(*STRUCTURAL):
                nearest_plan = plan
        if not any(map(self._fits, self.attempts)):
            self._attempt(nearest_plan)
        return min(self.attempts, key=self._shortfall)

    def _fastest(self, start: Attempt) -> Attempt:
        """With no limits: the fastest within the accuracy floor."""
        best = start
        if not self._job.has_data or not self._passes(start):
            return best
        ceilings = self._capped
        for kinds in self._lossy_kinds():
            builds = _STRUCTURAL_BUILDS[self._job.options.effort] if Kind.FORM in kinds else _PRECISION_BUILDS
            for _ in range(builds):
                allowance = self._allowance()
                goal = Goal(Price(0.01 / max(allowance, 1e-12), ms=1.0), ceilings._replace(damage=allowance))
                plan, price = self._solve(kinds, goal)
                if self._known(plan) or price.ms * _WORTHWHILE_SPEEDUP > best.latency.ms:
                    break
                attempt = self._attempt(plan)
                self._planning.correct(kinds, plan, attempt.price)
                if self._passes(attempt) and attempt.latency.ms < best.latency.ms:
                    best = attempt
        return best

    def _at_stated_precision(self, precision: Precision, allowance: float) -> Attempt:
        """Everything at the precision that was asked for, but for the regions that the floor needs higher."""
        tried: list[Attempt] = []
        for _ in range(_PRECISION_BUILDS):
            self._planning.pin(precision, allowance)
            if tried and not self._planning.pinned:
                break
            tried.append(self._attempt(Plan(self._planning.pinned) if self._job.limits.budget_ms else self._hastened()))
            if tried[-1].high_drop <= self._max_drop or not self._may_raise:
                break
            allowance = min(self._allowance(), 0.7 * tried[-1].plan.damage)
        least = min(tried, key=lambda each: each.high_drop)
        self._planning.pinned = least.plan.of_kind(Kind.PRECISION)
        return least

    # Steps that they share.

    def _remedies(self) -> list[tuple[Kinds, Price]]:
        """What to try, in order. A lossy artifact outgrows the source only when nothing else meets the budget."""
        lossy = self._lossy_kinds()
        if self._job.options.effort is Effort.THOROUGH:
            lossy = lossy[-1:]
        capped = self._capped
        grown = [(lossy[-1], self._ceilings)] if lossy and capped != self._ceilings else []
        return [((), self._ceilings), *((kinds, capped) for kinds in lossy), *grown]

    def _hastened(self) -> Plan:
        """The pinned choices, with the exact rewrites that there is room for."""
        return self._planning.solve((), Goal(Price(ms=1.0), self._capped))[0]

    def _lossy_kinds(self) -> list[Kinds]:
        job = self._job
        precision: Kinds = (Kind.PRECISION,) if job.precision is None and self._outlook.precisions else ()
        structure = job.has_data and job.options.passes != ()
        return [precision] * bool(precision) + [(*STRUCTURAL, *precision)] * structure

    def _settle(self, kinds: Kinds, ceilings: Price) -> tuple[Plan, bool]:
        """A plan whose real price nearly uses the limits, found on rehearsals, and whether it is inside them."""
        quantized_later = Kind.FORM in kinds and bool(self._outlook.precisions)
        margin = _TIMING_MARGIN * self._workbench.meter.is_noisy + _REHEARSAL_MARGIN * quantized_later
        ceilings = ceilings._replace(high_ms=ceilings.high_ms * (1 - margin))
        tie_break = {"size_bytes" if math.isfinite(ceilings.high_ms) else "ms": _TIE_BREAK}
        goal = Goal(Price(damage=1.0, **tie_break), ceilings)
        ruinous = _RUINOUS_DAMAGE_PER_POINT * max(self._max_drop, 4.0)
        enough = _NEARLY_USED if self._job.options.device is None and Kind.FORM in kinds else _FAIRLY_USED
        rehearsed: list[tuple[Plan, float]] = []
        for round_number in range(_REHEARSALS):
            # Each miss aims a little lower, so that noise cannot keep every plan just outside.
            aim = 1 - 0.01 * sum(excess > 1 for _, excess in rehearsed)
            plan, price = self._solve(kinds, Goal(goal.minimise, Price(*(each * aim for each in ceilings))))
            is_ruined = Plan(plan.of_kind(*STRUCTURAL)).damage > ruinous
            out_of_reach = is_ruined or goal.excess(price) > (1.0 if round_number else _WORTH_A_TIMING)
            if out_of_reach or any(_same(plan, earlier) for earlier, _ in rehearsed):
                break
            real = self._real_price(plan)
            self._planning.correct(kinds, plan, real)
            rehearsed.append((plan, goal.excess(real)))
            if enough <= rehearsed[-1][1] <= 1:
                break
        inside = [(each, excess) for each, excess in rehearsed if excess <= 1]
        return (max(inside, key=lambda each: each[1])[0], True) if inside else (plan, False)

    def _real_price(self, plan: Plan) -> Price:
        """A rehearsal saves building, but costs one more timing, which on another device takes longer."""
        if plan.of_kind(*STRUCTURAL) or (_is_lossy(plan) and self._job.options.device is None):
            return self._workbench.price(plan, self._builder.rehearse(plan))
        return self._attempt(plan).price

    def _build_within(self, kinds: Kinds, ceilings: Price, plan: Plan) -> Attempt:
        """Build a settled plan. Should it come out dearer than its rehearsal, plan once more."""
        attempt = self._attempt(plan)
        if self._fits(attempt):
            return attempt
        self._planning.correct(kinds, plan, attempt.price)
        plan, fits = self._settle(kinds, ceilings._replace(high_ms=ceilings.high_ms * (1 - _TIMING_MARGIN)))
        return self._attempt(plan) if fits else attempt

    def _solve(self, kinds: Kinds, goal: Goal) -> tuple[Plan, Price]:
        self._kinds_tried = max(self._kinds_tried, kinds, key=len)
        return self._planning.solve(kinds, goal)

    def _attempt(self, plan: Plan) -> Attempt:
        if known := self._known(plan):
            return known
        model = self._builder.build(plan) if plan.choices else self._job.float_model
        if _is_lossy(plan):
            self.last_built = plan, model
        attempt = self._workbench.make(plan, model)
        if _is_lossy(plan):
            self._workbench.verify(attempt)  # A fault of ours must not pass for damage.
            attempt = self._workbench.scored(attempt)
            self.curve.add(plan.damage, attempt.high_drop)
        self.attempts.append(attempt)
        return attempt

    def _known(self, plan: Plan) -> Attempt | None:
        built_here = self.attempts[self._job.keeps_source_scales :]
        return next((each for each in built_here if _same(each.plan, plan)), None)

    def _allowance(self) -> float:
        aim = _AIM * self._max_drop
        return self.curve.damage_for(aim) if self.curve.points else _FIRST_DAMAGE_PER_POINT * aim

    def _fits(self, attempt: Attempt) -> bool:
        return Goal(Price(), self._ceilings).excess(attempt.price) <= 1

    def _passes(self, attempt: Attempt) -> bool:
        return self._fits(attempt) and attempt.high_drop <= self._max_drop

    def _shortfall(self, attempt: Attempt) -> float:
        return max(Goal(Price(), self._ceilings).excess(attempt.price), attempt.high_drop / max(self._max_drop, 1e-9))

    @property
    def _may_raise(self) -> bool:
        return not self._job.options.interface.integer_only and self._job.precision is not Precision.FP32

    @cached_property
    def _capped(self) -> Price:
        """The ceilings, with the source's own size among them unless the user allowed another."""
        if self._job.limits.size_bytes:
            return self._ceilings
        stored = sum(path.stat().st_size for path in self._job.source.files)
        source_bytes = max(stored, footprint(self._job.float_kernels, self._job.backend).size_bytes)
        return self._ceilings._replace(size_bytes=min(self._ceilings.size_bytes, source_bytes))

    @cached_property
    def _outlook(self) -> Outlook:
        return Outlook(self._job)

    @cached_property
    def _study(self) -> Study:
        job, options = self._job, self._job.options
        return Study(
            job.float_model,
            job.samples.fit,
            job.metric,
            job.backend,
            self._outlook.precisions,
            self._outlook.channel_step,
            job.frozen,
            options.effort,
            options.seed,
        )

    @cached_property
    def _proposals(self) -> Proposals:
        return Proposals(self._study, self._job.options.passes)

    @cached_property
    def _planning(self) -> Planning:
        return Planning(self._job, self._proposals)

    @cached_property
    def _builder(self) -> Builder:
        return Builder(self._study, self._proposals, self._job.samples.select)


def _is_lossy(plan: Plan) -> bool:
    return any(choice.variable.kind is not Kind.ALGORITHM for choice in plan)


def _same(one: Plan, other: Plan) -> bool:
    return {(each.variable, each.setting) for each in one} == {(each.variable, each.setting) for each in other}
