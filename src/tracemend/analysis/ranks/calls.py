"""Joins a rank's rows to the run's calls of collectives."""

from typing import NamedTuple

import numpy as np

from tracemend.clocks.calls import stored_columns
from tracemend.model.calls import Kind
from tracemend.query.run import AlignedRun
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array


class RankCalls(NamedTuple):
    """An entry per selected call that has a time, by row."""

    rows: Array
    member: Array  # indexes the trace's members
    own: Array  # indexes that member's calls
    operation: Array  # text, empty if unknown
    on_gpu: Array
    is_auxiliary: Array  # a further copy or kernel of another call: it has time, but is no call


class CallNumbers(NamedTuple):
    """The part of RankCalls that goes into a summary."""

    member: Array
    own: Array


def rank_calls(trace: RankTrace) -> RankCalls:
    """Get it through `trace.once`."""
    none = np.zeros(0, np.int64)
    found = [(none, none, none, none.astype(str), none.astype(bool), none.astype(bool))]
    sources = {id(each.outline.file): each for each in trace.sources}
    for number, member in enumerate(trace.members):
        if not (calls := member.segment.calls):
            continue
        stored, source = stored_columns(member), sources[id(member.file)]
        rows = source.in_trace(stored["row"])
        own = np.flatnonzero(rows >= 0)
        rows, kind = rows[own], stored["kind"][own]
        operations = np.array([each.operation or "" for each in calls.kinds])
        on_gpu = np.array([each.on_gpu for each in calls.kinds])
        flags = on_gpu[kind], stored["main"][own] != own
        found.append((rows, np.full(len(own), number), own, operations[kind], *flags))
    columns = [np.concatenate(each) for each in zip(*found, strict=True)]
    order = np.argsort(columns[0])
    order = order[trace.is_slice[columns[0]][order]]
    return RankCalls(*(column[order] for column in columns))


def kinds_of(trace: RankTrace) -> list[Kind]:
    """Of the calls in the rank's files, selected or not."""
    return [kind for m in trace.members if m.segment.calls for kind in m.segment.calls.kinds]


def over_gpu(trace: RankTrace) -> bool:
    return any(kind.on_gpu for kind in kinds_of(trace))


def call_numbers(trace: RankTrace) -> CallNumbers:
    calls = trace.once(rank_calls)
    return CallNumbers(calls.member, calls.own)


def run_calls(run: AlignedRun, numbers: dict[int, CallNumbers]) -> dict[int, Array]:
    """For each rank, where its calls are in `run.alignment.collectives`."""
    found = run.alignment.collectives
    starts = (
        dict(zip(map(id, found.calls.members), found.calls.bounds, strict=False)) if found else {}
    )
    firsts: dict[int, list[int]] = {}
    for member in run.members():
        firsts.setdefault(member.rank, []).append(starts.get(id(member), 0))
    return {rank: np.array(firsts[rank])[each.member] + each.own for rank, each in numbers.items()}
