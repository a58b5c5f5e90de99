"""Puts stragglers into words."""

from collections import defaultdict
from statistics import median
from typing import NamedTuple

from tracemend.analysis.answer import Row, Verdict
from tracemend.analysis.ranks.causes import Cause
from tracemend.model.units import duration, rank_list, shortened
from tracemend.query.run import AlignedRun

_MOST_VERDICTS = 3
_IMBALANCE = 1.2


class Straggler(NamedTuple):
    rank: int
    late_ns: int  # in a step in which it is late
    step_ns: int  # the length of such a step
    usual_own_ns: int
    usual_issuing_ns: int
    late_steps: int
    steps: int  # 0 for a run without steps
    on_device: bool
    cause: Cause | None

    @property
    def delay_ns(self) -> int:
        return self.per_step(self.late_ns)

    def per_step(self, ns: int) -> int:
        """What is lost in each late step, spread over all."""
        return ns * self.late_steps // max(self.steps, 1)

    def row(self) -> Row:
        return {
            "rank": self.rank,
            "delay_ns": self.delay_ns,
            "cause": self.cause and self.cause.name,
            "detail": self.cause and self.cause.detail,
            "side": "GPU" if self.on_device else "CPU",
            "late_steps": self.late_steps if self.steps else None,
            "steps": self.steps or None,
        }


def verdicts(found: list[Straggler], run: AlignedRun) -> list[Verdict]:
    """One for the ranks that share a cause. `found` has the slowest first."""
    alike: dict[tuple[bool, str | None], list[Straggler]] = defaultdict(list)
    for each in found:
        alike[each.on_device, each.cause and each.cause.name].append(each)
    groups = list(alike.values())
    # Delays do not add up: once one is gone, the others wait for the next.
    rest = max((group[0].late_ns for group in groups[1:]), default=0)
    return [
        _verdict(group, rest if group is groups[0] else None, run)
        for group in groups[:_MOST_VERDICTS]
    ]


def _verdict(group: list[Straggler], rest: int | None, run: AlignedRun) -> Verdict:
    worst, ranks = group[0], [each.rank for each in group]
    who = rank_list(ranks).capitalize() + (" arrive up to" if len(ranks) > 1 else " arrives")
    when = f"in {worst.late_steps} of {worst.steps} steps"
    if worst.late_steps >= worst.steps:
        when = ("over the trace", "in the only step", "in every step")[min(worst.steps, 2)]
    side = "GPU" if worst.on_device else "CPU"
    where = f"in no one place on the {side}"
    evidence = (
        f"Without waiting, rank {worst.rank} needs {duration(worst.usual_own_ns + worst.late_ns)} "
        f"and the others {duration(worst.usual_own_ns)}."
    )
    if cause := worst.cause:
        where = f"in `{shortened(cause.name, 80)}`"
        inside = f", mostly in `{shortened(cause.detail, 80)}`" if cause.detail else ""
        evidence = (
            f"That takes {duration(round(cause.own.ns))} on rank {worst.rank}{inside}, and "
            f"{duration(round(cause.usual_ns))} on the others."
        )
    message = f"{who} {duration(worst.late_ns)} late {when}, {where}"
    without = max(worst.step_ns - worst.late_ns, worst.usual_own_ns)
    hinge = "; without that"
    if worst.usual_issuing_ns > without:
        without = worst.usual_issuing_ns
        hinge = "; but the others' CPUs are slow too, so without that"
        evidence += f" Their CPUs need {duration(without)} to issue a step."
    gain = max(worst.step_ns - without, 0)
    if rest is not None:
        what, left = "the step" if worst.steps else "it", worst.step_ns - worst.late_ns + rest
        message += (
            f"{hinge} {what} would take {duration(max(worst.step_ns - gain, left))} "
            f"instead of {duration(worst.step_ns)}"
        )
    hosts = {run.clocks[rank].host for rank in ranks}
    host = f" on {shortened(str(*hosts))}" if len(hosts) == 1 and None not in hosts else ""
    next_step = f"Check the {side}{host} for throttling and other load, and compare batch sizes."
    if cause:
        next_step = f"See what that does there only: uneven data, logging, or a busy {side}{host}."
    place = cause.own.longest if cause else None
    evidence += _spread(ranks, run)
    at_stake = worst.per_step(gain)
    return Verdict("straggler", message + ".", evidence, next_step, at_stake, "stragglers", place)


def _spread(slow: list[int], run: AlignedRun) -> str:
    """Who shares a small group with the slow ranks, and who is held up through those."""
    found = run.alignment.collectives
    groups = [c.group.ranks for c in found.circles if c.sure] if found else []
    present = set(run.clocks)
    near = [set(each) for each in groups if len(each) < len(present) and slow[0] in each]
    direct = (set[int]().union(*near) & present) - set(slow)
    if direct and (others := present - direct - set(slow)):
        return (
            f" The delay reaches {shortened(rank_list(direct))} through its own groups, "
            f"and from there {shortened(rank_list(others))}."
        )
    return ""


def slow_stage(own: dict[tuple[int, ...], float]) -> list[Verdict]:
    """`own` has the own time of each kind of pipeline stage, by its ranks."""
    if len(own) < 2:
        return []
    slowest = max(own, key=own.__getitem__)
    usual = median(ns for ranks, ns in own.items() for _ in ranks if ranks != slowest)
    if own[slowest] < _IMBALANCE * usual:
        return []
    excess = round(own[slowest] - usual)
    return [
        Verdict(
            "slow-stage",
            f"The pipeline stage of {shortened(rank_list(slowest))} works {duration(excess)} "
            "longer per step than the other stages.",
            f"Without waiting it needs {duration(round(own[slowest]))}, and the others "
            f"{duration(round(usual))}.",
            "Move layers away from that stage.",
            excess,
            "waiting",
        )
    ]
