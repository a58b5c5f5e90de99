"""Chooses the steps and the cut by which every output fits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tracemend.export.shrink.ledger import PRUNING, Costs, Ledger
from tracemend.export.shrink.worth import ARGS, BEFORE_STEPS, ESSENTIAL, STAGES
from tracemend.model.stamp import Loss, Stamp
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun, Pruning
from tracemend.query.selection import Selection, typical_and_slowest
from tracemend.query.shares import select, steps_of


@dataclass
class Plan:
    """`run` has only the `steps`, unless those are None. Without a `cut` it does not fit."""

    run: AlignedRun
    steps: list[int] | None
    costs: Costs
    cut: int | None


class Planner:
    def __init__(self, run: AlignedRun, ledger: Ledger, limit: int, work: Work) -> None:
        self._run, self._ledger, self._limit, self._work = run, ledger, limit, work
        self._whole = ledger.costs(run)
        steps = self._marks = steps_of(run, work)
        self.steps = sorted({step.number for step in steps})
        self.typical: int | None
        self.slowest: int | None
        self.typical, self.slowest = typical_and_slowest(steps) if steps else (None, None)

    @property
    def whole_size(self) -> int:
        """Of the events, with nothing but whitespace gone."""
        return int(self._whole.sizes.sum())

    def plan(self) -> Plan:
        """The first that fits, or else the smallest."""
        for plan in self._plans():
            if plan.cut is not None:
                break
        return plan

    def carry_out(self, plan: Plan, cut: int) -> tuple[AlignedRun, list[Loss]]:
        losses = self._losses(plan, cut)
        if not losses:
            return replace(self._run, pruning=Pruning()), []
        run = replace(self._run, kept=plan.run.kept, pruning=PRUNING if cut else Pruning())
        return self._ledger.cut(run, cut, Stamp(0, steps=plan.steps, given_up=losses)), losses

    def _plans(self) -> Iterator[Plan]:
        """Long slices and outermost operators go only where the two chief steps need it."""
        chief = list(dict.fromkeys(n for n in (self.typical, self.slowest) if n is not None))
        deepest = BEFORE_STEPS if len(self.steps) > len(chief) else ESSENTIAL
        yield Plan(self._run, None, self._whole, self._whole.first_fit(self._limit, deepest))
        if not chief:
            return
        others = [step for step in self.steps if step not in chief]
        order = chief + sorted(others, key=lambda step: abs(step - chief[0]))
        largest = self._ledger.by_step(self._run, order).cumsum(1).max(0)
        count = int(np.count_nonzero(largest <= self._limit))
        while count > len(chief):
            yield (plan := self._with_steps(order[:count], BEFORE_STEPS))
            count = count * self._limit // plan.costs.largest(BEFORE_STEPS)
        for count in range(len(chief), 0, -1):
            yield self._with_steps(chief[:count], ESSENTIAL)

    def _with_steps(self, steps: list[int], deepest: int) -> Plan:
        run = select(self._run, Selection(sorted(steps)), self._work, self._marks)
        costs = self._ledger.costs(run)
        return Plan(run, sorted(steps), costs, costs.first_fit(self._limit, deepest))

    def _losses(self, plan: Plan, cut: int) -> list[Loss]:
        sizes, events = plan.costs.sizes.sum(0), plan.costs.events
        losses = {}
        if cut and (size := int(sizes[ARGS.first])):
            losses[ARGS.what] = Loss(ARGS.what, size, keys=[*PRUNING.keys, *PRUNING.keys_if_blank])
        for stage in STAGES:
            gone = slice(stage.first, min(stage.end, cut))
            if events[gone].any():
                loss = losses.setdefault(stage.what, Loss(stage.what, 0))
                loss.size += int(sizes[gone].sum())
                loss.events += int(events[gone].sum())
                if stage.limits:
                    loss.under_ns = stage.limits[np.flatnonzero(events[gone])[-1]]
        if count := int(self._whole.events.sum() - events.sum()):
            losses["steps"] = Loss("steps", self.whole_size - int(sizes.sum()), count)
        return list(losses.values())
