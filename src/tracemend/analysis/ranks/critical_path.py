"""The chain of work, across ranks, that sets the length of the typical step."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tracemend.analysis.answer import Analysis, Answer, Row, Table
from tracemend.analysis.clock_steps import MIN_RELEVANT_STEP_NS
from tracemend.analysis.compute.tally import Tally, ranked, reduce
from tracemend.analysis.gaps import Need, lack
from tracemend.analysis.ranks.calls import CallNumbers, call_numbers, rank_calls, run_calls
from tracemend.analysis.ranks.dependencies import Dependencies
from tracemend.analysis.ranks.host import main_tracks
from tracemend.analysis.ranks.legs import Leg, Segments, segments
from tracemend.analysis.ranks.steps import Steps, whole_steps
from tracemend.model.calls import SEND
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun
from tracemend.query.selection import NO_STEP, Step, typical_and_slowest
from tracemend.query.trace import RankTrace, each_rank
from tracemend.scan.columns import Array
from tracemend.store.sweeps import nearest

SECTIONS = "critical_path", "critical_path_segments"
MOST_SEGMENTS = 20_000


@dataclass
class Summary:
    """A rank's dependencies, reduced to those between its calls. -1 stands for none."""

    steps: Steps
    last_task: Array  # of each step, if it ends on the device
    last_call: Array  # the call that the end of each step waits for
    numbers: CallNumbers
    task: Array
    start: Array
    end: Array
    before: Array  # the call that each call's start waits for


def summarise(trace: RankTrace) -> Summary | str | None:
    """Text says why the trace cannot support a path. None is for one that has no such work."""
    needs = Dependencies(trace)
    if not len(needs.rows) and not trace.once(main_tracks):
        return None
    if reason := lack(trace, Need.LABELS | Need.OPERATORS | Need.LAUNCHES | Need.DEVICE):
        return reason
    steps, calls = trace.once(whole_steps), trace.once(rank_calls)
    gate = nearest(needs.before.astype(np.int32), (needs.call >= 0).view(np.uint8))
    call_of = np.append(np.where(gate < 0, -1, needs.call[gate]), -1)
    by_end = np.argsort(needs.end, kind="stable")
    last = np.append(by_end, -1)[needs.end[by_end].searchsorted(steps.end, "right") - 1]
    last = np.where(np.append(needs.end, 0)[last] == steps.end, last, -1)
    last_call = call_of[np.where(last < 0, needs.holding_cpu(steps.end), last)]
    task = needs.task_of(calls.rows)
    times = needs.start[task], needs.end[task]
    before = call_of[needs.before[task]]
    return Summary(steps, last, last_call, call_numbers(trace), task, *times, before)


def combine(summaries: dict[int, Summary | str | None], run: AlignedRun, work: Work) -> Answer:
    answer = Answer()
    for rank, summary in summaries.items():
        if isinstance(summary, str):
            answer.withhold(SECTIONS[0], rank, summary)
    whole = {rank: each for rank, each in summaries.items() if isinstance(each, Summary)}
    steps = [
        Step(rank, step, start, end, True)
        for rank, each in whole.items()
        for step, start, end in np.array(each.steps).T.tolist()
    ]
    if answer.withheld or not steps:  # the path may lead through any rank
        return answer
    displaced = _find_displaced_steps(run)
    if not (steps := [step for step in steps if step.number not in displaced]):
        for rank in whole:
            answer.withhold(SECTIONS[0], rank, "a clock step separates the ranks in every step")
        return answer
    number = typical_and_slowest(steps)[0]
    legs = _walk(number, whole, run)
    found = each_rank(run.of_ranks(legs), work, lambda t: segments(t, legs[t.rank]), "Tracing")
    step = None if number == NO_STEP else number
    title = "Critical path" + ("" if step is None else f" of step {step}")
    answer.tables += [
        Table(SECTIONS[0], title, _totals(found)),
        Table(SECTIONS[1], f"{title}, in order", _in_order(found, step)),
    ]
    return answer


def _find_displaced_steps(run: AlignedRun) -> set[int]:
    """Return the numbers of the steps in which a clock step makes ranks incomparable."""
    sizes = [abs(step.size_ns) for clock in run.clocks.values() for step in clock.clock_steps]
    if max(sizes, default=0) < MIN_RELEVANT_STEP_NS or not (found := run.alignment.collectives):
        return set()
    is_affected = found.is_displaced | found.is_ambiguous
    if not is_affected.any():  # only handshakes show the step, so it may be anywhere
        is_affected = found.calls.timed
    return {NO_STEP, *np.unique(found.calls.step[is_affected]).tolist()}


def _walk(number: int, summaries: dict[int, Summary], run: AlignedRun) -> dict[int, list[Leg]]:
    """Goes back from the step's end. At a collective, it moves to the rank that came last."""
    places = {
        rank: int(found[0])
        for rank, each in summaries.items()
        if len(found := np.flatnonzero(each.steps.number == number))
    }
    unknown = {rank for rank in places if run.clocks[rank].uncertainty_ns is None}
    places = {rank: places[rank] for rank in places.keys() - unknown or places}
    rank = max(sorted(places), key=lambda each: summaries[each].steps.end[places[each]])
    own, place = summaries[rank], places[rank]
    starts = {each: int(summaries[each].steps.start[at]) for each, at in places.items()}
    # Ranks start to record at different times, so a first step starts when the last of them has.
    floor, time = max(starts.values()), int(own.steps.end[place])
    floor = floor if floor < time else starts[rank]
    task, call = int(own.last_task[place]), int(own.last_call[place])
    partners = _Partners({each: summaries[each] for each in places}, run)
    legs: dict[int, list[Leg]] = defaultdict(list)
    while call >= 0 and own.end[call] > floor and time > floor:
        late_rank, late = partners.last(rank, call, time)
        start = max(floor, min(time, int(summaries[late_rank].start[late])))
        legs[rank].append(Leg(start, time, int(own.task[call]), task))
        rank, own, time = late_rank, summaries[late_rank], start
        task, call = int(own.task[late]), int(own.before[late])
    legs[rank].append(Leg(floor, time, -1, task))
    lasting = {rank: [leg for leg in own if leg.end > leg.start] for rank, own in legs.items()}
    return {rank: own for rank, own in lasting.items() if own} or {rank: legs[rank]}


class _Partners:
    """The calls of each collective."""

    def __init__(self, summaries: dict[int, Summary], run: AlignedRun) -> None:
        self._found = run.alignment.collectives
        self._index = run_calls(run, {rank: each.numbers for rank, each in summaries.items()})
        if self._found:
            counts = [len(each.task) for each in summaries.values()]
            leader = self._found.leader[np.concatenate(list(self._index.values()))]
            order = np.argsort(leader, kind="stable")
            self._leader, self._rank = leader[order], np.repeat(list(summaries), counts)[order]
            self._call = np.concatenate([np.arange(count) for count in counts])[order]
            self._start = np.concatenate([each.start for each in summaries.values()])[order]
        self._summaries = summaries

    def last(self, rank: int, call: int, time: int) -> tuple[int, int]:
        """The rank and the call that came last to a collective, before this call was over."""
        own, index, found = self._summaries[rank], self._index[rank][call], self._found
        if not found or (leader := found.leader[index]) < 0:
            return rank, call
        if found.calls.kinds[found.calls.kind[index]].operation == SEND:
            return rank, call
        first, end = self._leader.searchsorted((leader, leader + 1))
        starts = self._start[first:end]
        later = np.flatnonzero((starts > own.start[call]) & (starts < min(own.end[call], time)))
        if not len(later):
            return rank, call
        place = first + later[starts[later].argmax()]
        return int(self._rank[place]), int(self._call[place])


def _totals(found: dict[int, Segments]) -> list[Row]:
    parts = [
        Tally(
            each.keys._replace(details=[key[:1] for key in each.keys.details]),
            {"ns": reduce("ns", each.label, each.end - each.start, len(each.keys.name))},
        )
        for each in found.values()
    ]
    keys, row = ranked(parts, "ns")
    times = reduce("ns", row, np.concatenate([each.columns["ns"] for each in parts]), len(keys))
    ranks: list[list[int]] = [[] for _ in keys]
    own_rows = np.split(row, np.cumsum([len(each.keys.name) for each in parts[:-1]], dtype=int))
    for rank, rows in zip(found, own_rows, strict=True):
        for at in np.flatnonzero(np.bincount(rows)).tolist():
            ranks[at].append(rank)
    whole = int(times.sum())
    return [
        {"name": name, "kind": kind, "time_ns": ns, "share_pct": 100 * ns / whole}
        | {"ranks": sorted(own)}
        for (name, kind), ns, own in zip(keys, times.tolist(), ranks, strict=True)
    ]


def _in_order(found: dict[int, Segments], step: int | None) -> list[Row]:
    """A longer path than MOST_SEGMENTS has runs of them joined, under the name of the first."""
    size = sum(len(each.start) for each in found.values()) // MOST_SEGMENTS + 1
    rows = []
    for rank, each in found.items():
        opens = np.arange(len(each.start)) % size == 0
        opens[1:] |= each.start[1:] != each.end[:-1]
        firsts = np.flatnonzero(opens)
        counts = np.diff(firsts, append=len(opens))
        keys, label = each.keys, each.label[firsts]
        columns = each.start[firsts], each.end[firsts + counts - 1], keys.detail[label], counts
        names = keys.names.take(keys.name[label])
        for name, (start, end, detail, count) in zip(
            names, np.array(columns).T.tolist(), strict=True
        ):
            kind, pid, tid = keys.details[detail]
            row = {"step": step, "rank": rank, "start_ts": start, "end_ts": end}
            row |= {"dur_ns": end - start, "kind": kind if count == 1 else "several"}
            text = name if count == 1 else f"{name} and {count - 1:,} more"
            rows.append(row | {"name": text, "pid": pid, "tid": tid})
    return sorted(rows, key=lambda row: row["start_ts"])


ANALYSIS = Analysis(SECTIONS, summarise, combine)
