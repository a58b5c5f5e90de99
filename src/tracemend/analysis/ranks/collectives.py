"""What each kind of collective costs: waiting for the last rank, and then moving the data."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tracemend.analysis.answer import Analysis, Answer, Place, Row, Table, Verdict
from tracemend.analysis.gaps import Need, lack
from tracemend.analysis.ranks.calls import (
    CallNumbers,
    call_numbers,
    over_gpu,
    rank_calls,
    run_calls,
)
from tracemend.analysis.ranks.steps import whole_steps
from tracemend.clocks.arrivals import arrivals
from tracemend.clocks.collectives import Collectives
from tracemend.model import units
from tracemend.model.calls import Group
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array

SECTION = "collectives"

_SHARING = frozenset({"all_gather", "gather", "reduce_scatter", "scatter", "all_to_all"})
_SLOW = 2  # times the transfer of the median group
_WORTH_TELLING = 0.03  # of the step


class Summary(NamedTuple):
    numbers: CallNumbers
    start: Array
    dur: Array
    steps: int
    step_ns: float


class _Sums(NamedTuple):
    """Of one kind of call in one group. The last two count only the calls that came last."""

    calls: float
    dur: float
    complete: float
    wait: float
    last: float
    last_dur: float


def summarise(trace: RankTrace) -> Summary | str:
    calls, steps = trace.once(rank_calls), trace.once(whole_steps)
    lengths = steps.end - steps.start
    reason = lack(trace, Need.DEVICE if over_gpu(trace) else Need.CALLS)
    if reason and any(member.segment.calls or member.file.cut for member in trace.members):
        return reason
    median = float(np.median(lengths)) if len(lengths) else 0
    times = trace.ts[calls.rows], trace.dur[calls.rows]
    return Summary(call_numbers(trace), *times, len(lengths), median)


def combine(summaries: dict[int, Summary | str], run: AlignedRun, _: Work) -> Answer:
    answer = Answer()
    if not (found := run.alignment.collectives):
        return answer
    for rank, summary in summaries.items():
        if isinstance(summary, str):
            answer.withhold(SECTION, rank, summary)
    whole = {rank: each for rank, each in summaries.items() if isinstance(each, Summary)}
    if not (whole := {rank: each for rank, each in whole.items() if len(each.dur)}):
        return answer
    index = np.concatenate(list(run_calls(run, {r: s.numbers for r, s in whole.items()}).values()))
    kinds = _by_kind(found, index, np.concatenate([each.dur for each in whole.values()]))
    rows = [_row(*kind, groups) for kind, groups in kinds.items()]
    rows.sort(key=lambda row: -row["time_ns"])
    answer.tables.append(Table(SECTION, "Collectives, summed over ranks", rows))
    if found.calls.kinds[found.calls.kind[index[0]]].on_gpu:  # gloo's times follow the CPU's load
        answer.verdicts += _slow_groups(kinds, whole)
    return answer


def bus_factor(operation: str | None, ranks: int | None) -> float | None:
    """As nccl-tests has it: what makes an operation's bandwidth comparable with a link's."""
    if operation == "all_reduce" or operation in _SHARING:
        return (ranks - 1) / ranks * (1 + (operation == "all_reduce")) if ranks else None
    return None if operation in (None, "barrier") else 1


type _Kinds = dict[tuple[str | None, int | None, int | None], dict[Group | None, _Sums]]


def _by_kind(found: Collectives, index: Array, dur: Array) -> _Kinds:
    """By operation, bytes and group size, and then by group."""
    came, kinds = arrivals(found), found.calls.kinds
    complete = came.complete[index]
    last = came.last[index] & complete
    wait = np.minimum(came.wait[index], dur) * complete
    keys = (found.circle[index].astype(np.int64) + 1) * len(kinds) + found.calls.kind[index]
    distinct, number = np.unique(keys, return_inverse=True)
    is_main = found.calls.main[index] == index
    sums = [np.bincount(number, each) for each in (is_main, dur, complete, wait, last, dur * last)]
    result: _Kinds = defaultdict(dict)
    for key, own in zip(distinct.tolist(), np.array(sums).T.tolist(), strict=True):
        kind, circle = kinds[key % len(kinds)], key // len(kinds) - 1
        group = found.circles[circle].group if circle >= 0 and found.circles[circle].sure else None
        ranks = len(group.ranks) or None if group else None
        groups = result[kind.operation, kind.whole_size(ranks), ranks]
        earlier = groups.get(group, [0] * len(own))
        groups[group] = _Sums(*(a + b for a, b in zip(earlier, own, strict=True)))
    return result


def _row(
    operation: str | None, size: int | None, ranks: int | None, groups: dict[Group | None, _Sums]
) -> Row:
    total = _Sums(*map(sum, zip(*groups.values(), strict=True)))
    split = total.complete == total.calls > 0
    # Without every rank, a call's length may hold waiting, so it only bounds the bandwidth.
    count, ns = (total.last, total.last_dur) if total.last else (total.calls, total.dur)
    has_speed = size and count and ns and operation != "barrier"
    speed = size * count / ns * units.SECOND if size and has_speed else None
    factor = bus_factor(operation, ranks)
    only = next(iter(groups)) if len(groups) == 1 else None
    return {
        "operation": operation,
        "bytes": size,
        "group_size": ranks,
        "calls": int(total.calls),
        "time_ns": int(total.dur),
        "wait_ns": int(total.wait) if split else None,
        "transfer_ns": int(total.dur - total.wait) if split else None,
        "algorithm_bytes_per_s": speed,
        "bus_bytes_per_s": None if speed is None or factor is None else speed * factor,
        "at_least": None if speed is None else not total.last,
        "groups": None if None in groups else len(groups),
        "group": only.name if only else None,
    }


def _slow_groups(kinds: _Kinds, summaries: dict[int, Summary]) -> list[Verdict]:
    """A group that moves the same data far more slowly than the others has a bad link."""
    lost: dict[Group, list[tuple[float, str]]] = defaultdict(list)
    for (operation, size, _), groups in kinds.items():
        means = {g: sums.last_dur / sums.last for g, sums in groups.items() if g and sums.last}
        usual = float(np.median(list(means.values()))) if len(means) > 2 and size else np.inf
        for group, mean in means.items():
            if mean > _SLOW * usual:
                own, others = (units.duration(round(ns)) for ns in (mean, usual))
                evidence = (
                    f"Once all have arrived, its {operation} of {units.size(size or 0)} takes "
                    f"{own}; other groups take {others}."
                )
                lost[group].append(((mean - usual) * groups[group].last, evidence))
    typical = next(iter(summaries.values()))
    stakes = {g: round(sum(ns for ns, _ in own) / max(typical.steps, 1)) for g, own in lost.items()}
    return [
        Verdict(
            "slow-group",
            f"The group of {units.rank_list(group.ranks)} loses {units.duration(ns)} per step "
            "to slow transfers.",
            max(lost[group])[1],
            "Run nccl-tests on those ranks, and check their links and placement.",
            ns,
            SECTION,
            _longest_call(group, summaries),
        )
        for group, ns in sorted(stakes.items(), key=lambda each: -each[1])[:3]
        if ns > _WORTH_TELLING * typical.step_ns
    ]


def _longest_call(group: Group, summaries: dict[int, Summary]) -> Place:
    rank = next(rank for rank in group.ranks if rank in summaries)
    own = summaries[rank]
    start = int(own.start[own.dur.argmax()])
    return Place(rank, start, start + int(own.dur.max()))


ANALYSIS = Analysis((SECTION,), summarise, combine)
