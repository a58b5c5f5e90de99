"""Says what a rank did during its legs of the critical path."""

from typing import NamedTuple

import numpy as np

from tracemend.analysis.compute.tally import Key, Keys, keyed
from tracemend.analysis.device import Kind, device_work
from tracemend.analysis.ranks.dependencies import Dependencies
from tracemend.analysis.ranks.host import host_slices, innermost, is_primitive
from tracemend.formats import kineto_names
from tracemend.model.units import ABSENT
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array
from tracemend.scan.labels import Labels

KINDS = ("compute", "communication", "copy", "cpu", "launch", "gap")
COMPUTE, COMMUNICATION, COPY, CPU, LAUNCH, GAP = range(len(KINDS))
_UNNAMED = Labels.of(["", "", "", "(outside operators)", "(launch to start)", "(between kernels)"])


class Leg(NamedTuple):
    """A stretch of the path on one rank. It ends with the task `last`, or on the CPU for -1, and
    starts within the call `first`, or where the step does for -1."""

    start: int
    end: int
    first: int
    last: int


class Segments(NamedTuple):
    """`label` indexes the keys, whose details are a kind, a pid and a tid."""

    start: Array
    end: Array
    label: Array
    keys: Keys


def segments(trace: RankTrace, legs: list[Leg]) -> Segments:
    needs = Dependencies(trace)
    starts, ends, firsts, lasts = np.array(sorted(legs), np.int64).T
    times, kinds, rows = _turns(trace, needs, starts, ends, firsts, lasts)

    shown = trace.once(host_slices)
    shown = shown[(trace.ts[shown] < ends[-1]) & (trace.end(shown) > starts[0])]
    parents, primitive = trace.parent[shown], trace.enclosing(is_primitive(trace))
    shown = shown[(parents < 0) | (primitive[parents] < 0)]
    edges = np.unique(np.concatenate((times, starts, ends, trace.ts[shown], trace.end(shown))))
    start = edges[:-1]
    leg = starts.searchsorted(start, "right") - 1
    inside = (leg >= 0) & (start < ends[leg])
    start, end, leg = start[inside], edges[1:][inside], leg[inside]
    turn = times.searchsorted(start, "right") - 1
    kind = np.where(turn < 0, CPU, kinds[turn])
    row = np.where(kind == CPU, innermost(trace, shown, start), rows[turn])

    opens = np.ones(len(start), bool)
    opens[1:] = (np.diff(row) != 0) | (np.diff(kind) != 0) | (np.diff(leg) != 0)
    closes = np.roll(opens, -1)
    return Segments(start[opens], end[closes], *_labels(trace, kind[opens], row[opens]))


def _turns(
    trace: RankTrace, needs: Dependencies, starts: Array, ends: Array, firsts: Array, lasts: Array
) -> tuple[Array, Array, Array]:
    """The times at which the path turns to something else, with its kind and its row."""
    anchors = lasts[lasts >= 0]
    resumed = needs.holding_cpu(ends[lasts < 0])
    plain = np.append(needs.call < 0, False)
    on_path = np.zeros(len(plain), bool)  # the last entry stands for none
    on_path[np.concatenate((needs.before[anchors], resumed))] = True
    jump = np.where(plain, np.append(needs.before, -1), -1)
    while (jump[on_path] >= 0).any():
        on_path[jump[on_path]] = True
        jump = jump[jump]
    on_path &= plain
    on_path[anchors] = True
    tasks = np.flatnonzero(on_path[:-1])

    work = trace.once(device_work)
    kind_of = np.full(len(needs.rows), COMMUNICATION)
    kind_of[needs.task_of(work.rows[work.kind == Kind.COMPUTE])] = COMPUTE
    kind_of[needs.task_of(work.rows[work.kind >= Kind.COPY])] = COPY
    before, issued, start = needs.before[tasks], needs.issued[tasks], needs.start[tasks]
    by_cpu, follows = issued != ABSENT, before >= 0
    freed = np.minimum(needs.end[before], np.where(by_cpu, issued, start))
    resumed = resumed[resumed >= 0]
    joined = firsts >= 0
    turns = [  # of those at one time, the later one holds
        (needs.end[resumed], CPU, resumed),
        (freed[follows], np.where(by_cpu, CPU, GAP)[follows], tasks[follows]),
        (issued[by_cpu], LAUNCH, tasks[by_cpu]),
        (start[plain[tasks]], kind_of[tasks[plain[tasks]]], tasks[plain[tasks]]),
        (starts[joined], COMMUNICATION, firsts[joined]),
    ]
    times = np.concatenate([[ABSENT], *(each[0] for each in turns)])
    kinds = np.concatenate([[CPU], *(np.broadcast_to(k, len(t)) for t, k, _ in turns)])
    rows = np.concatenate([[-1], *(needs.rows[each[2]] for each in turns)])
    order = np.argsort(times, kind="stable")
    return times[order], kinds[order], rows[order]


def _labels(trace: RankTrace, kind: Array, row: Array) -> tuple[Array, Keys]:
    is_step = kineto_names.steps_among(trace.names)[trace.name[row]]
    name = np.where((row < 0) | (kind > CPU) | is_step, -1, trace.name[row])
    track = np.where(row < 0, -1, trace.track[row])
    detail = (track + 1).astype(np.int64) * len(KINDS) + kind
    _, firsts, label = np.unique(detail << 32 | (name + 1), return_index=True, return_inverse=True)
    kind, name, track = kind[firsts], name[firsts], track[firsts]

    def tell(at: int) -> Key:
        on = trace.tracks[track[at]] if track[at] >= 0 else None
        return KINDS[kind[at]], on and on.pid, on and on.tid

    named = np.where(trace.names.lengths[name] > 0, name + len(KINDS), COMPUTE)
    names = (_UNNAMED + trace.names).only(np.where(name < 0, kind, named))
    return label, keyed(*names, detail[firsts], tell)
