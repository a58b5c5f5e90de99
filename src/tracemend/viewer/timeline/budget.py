"""The part of a run that the timeline of a standalone page has room for."""

from typing import NamedTuple

from tracemend.export.shrink.ledger import Ledger
from tracemend.export.shrink.plan import Planner
from tracemend.model import units
from tracemend.model.stamp import Loss
from tracemend.query.run import AlignedRun
from tracemend.query.selection import Selection, select
from tracemend.viewer.viewed import Viewed

BUDGET = 40_000_000
"""Bytes of trace JSON. The page holds them compressed."""

_MOST_RANKS = 64


class Kept(NamedTuple):
    """`left_out` is a sentence, or empty if the timeline is whole."""

    run: AlignedRun
    left_out: str


def within_budget(viewed: Viewed) -> Kept:
    """Gives up what `shrink` would, then the higher ranks, and then the end of what is left."""
    ranks, work = list(viewed.ranks)[:_MOST_RANKS], viewed.work
    if not ranks:
        return Kept(viewed.run, "")
    while True:
        run = viewed.run if len(ranks) == len(viewed.ranks) else viewed.run.of_ranks(set(ranks))
        planner = Planner(run, Ledger(run, False, work), BUDGET, work)
        if planner.whole_size <= BUDGET:
            return _kept(viewed, run, [])
        if (plan := planner.plan()).cut is not None or len(ranks) == 1:
            break
        ranks = ranks[: len(ranks) // 2]
    # The page shows args as they are, so those that `shrink` prunes need not be named.
    run, losses = planner.carry_out(
        plan, len(plan.costs.events) - 1 if plan.cut is None else plan.cut
    )
    gone = [_described(each, plan.steps) for each in losses if each.events]
    if plan.cut is None and (span := [t for m in run.members() for t in run.extent(m).span]):
        share = BUDGET / plan.costs.largest(len(plan.costs.events) - 1)
        end = min(span) + int((max(span) - min(span)) * share) + 1
        run = select(run, Selection(window=(min(span), end)), work)
        gone.append(f"all that starts after {units.duration(end - viewed.origin)}")
    return _kept(viewed, run, gone)


def _kept(viewed: Viewed, run: AlignedRun, gone: list[str]) -> Kept:
    if absent := set(viewed.ranks) - {each.rank for each in run.members()}:
        gone = [units.rank_list(absent), *gone]
    sentence = (
        f"To stay within {units.size(BUDGET)} of trace, the page's timeline leaves out "
        f"{'; '.join(gone)}. The other views are of the whole run. `tracemend view` shows all."
    )
    return Kept(run, sentence if gone else "")


def _described(loss: Loss, steps: list[int] | None) -> str:
    if loss.what == "steps":
        return f"what lies outside {units.rank_list(steps or ()).replace('rank', 'step')}"
    under = f" under {units.duration(loss.under_ns)}" if loss.under_ns else ""
    return f"{loss.events:,} {loss.what.replace('_', ' ').replace('python', 'Python')}{under}"
