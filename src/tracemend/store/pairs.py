"""Matches begin and end events into slices."""

import numpy as np

from tracemend.model.catalogue import Severity
from tracemend.model.flags import HAS_ID, LOCAL_ID
from tracemend.model.summary import Role, Segment, Status
from tracemend.model.units import ABSENT, plural
from tracemend.scan.columns import Array
from tracemend.store.sweeps import number, pair
from tracemend.store.timeline import Timeline


def pair_events(timeline: Timeline, segment: Segment) -> None:
    columns, tracks = timeline.rows, timeline.tracks
    if len(rows := _in_time_order(timeline, timeline.phase("BE"))):
        stacks = number(columns.track[rows].astype(np.int64), np.zeros(len(rows), np.int64))
        partner = _match(timeline, segment, rows, stacks, Role.SLICE)
        if timeline.layout.queued_pairs:
            _report_crossing(timeline, rows, partner)
    if len(rows := _in_time_order(timeline, timeline.phase("be") & (columns.flags & HAS_ID != 0))):
        pids = np.array([track.pid or 0 for track in tracks], np.int64)[columns.track[rows]]
        scope = number(pids * (columns.flags[rows] & LOCAL_ID != 0), _wide(columns.cat[rows]))
        _match(timeline, segment, rows, number(columns.link[rows], _wide(scope)), Role.ASYNC_SLICE)


def _wide(values: Array) -> Array:
    return values.astype(np.int64)


def _in_time_order(timeline: Timeline, mask: Array) -> Array:
    rows = np.flatnonzero(mask)
    timeless = timeline.rows.ts[rows] == ABSENT
    timeline.derived.role[rows[timeless]] = Role.IGNORED
    rows = rows[~timeless]
    ordered: Array = rows[np.argsort(timeline.rows.ts[rows], kind="stable")]
    return ordered


def _match(timeline: Timeline, segment: Segment, rows: Array, stacks: Array, role: Role) -> Array:
    columns, derived = timeline.rows, timeline.derived
    begins = columns.ph[rows] | 32 == ord("b")
    nameless = timeline.events.names.lengths[columns.name[rows]] <= 0
    names = number(_wide(stacks), _wide(columns.name[rows]))
    partner: Array = pair(
        begins.view(np.uint8), nameless.view(np.uint8), stacks, names, timeline.layout.queued_pairs
    )
    derived.role[rows] = np.where(begins, role, np.where(partner < 0, Role.IGNORED, Role.END))
    closed, ends = rows[begins & (partner >= 0)], rows[partner[begins & (partner >= 0)]]
    columns.dur[closed] = columns.ts[ends] - columns.ts[closed]
    if role == Role.SLICE:
        timeline.ends.append((closed, ends))

    normal = timeline.layout.open_pairs or role == Role.ASYNC_SLICE
    severity: Severity | None = "note" if normal else None
    if len(open_ := np.sort(rows[begins & (partner < 0)])):
        endless = open_[columns.dur[open_] < 0] if timeline.layout.vetted else open_
        columns.dur[endless] = (segment.end_ns or 0) - columns.ts[endless]
        derived.status[open_] = Status.UNFINISHED
        message = f"{_located(timeline, open_[0])} is unfinished: it begins and never ends"
        timeline.flag("unmatched-begin", open_, message, severity)
    if len(stray := np.sort(rows[~begins & (partner < 0)])):
        message = f"{_located(timeline, stray[0])} ends a slice that never began"
        timeline.flag("unmatched-end", stray, message, severity)
    return partner


def _located(timeline: Timeline, row: int) -> str:
    whole, part = divmod(int(timeline.rows.ts[row]), 1000)
    ts = f"{whole}.{part:03}" if part and whole >= 0 else str(whole)
    track = timeline.tracks[timeline.rows.track[row]]
    return f"{timeline.describe(row)} on pid {track.pid_label or track.pid} at ts {ts}"


def _report_crossing(timeline: Timeline, rows: Array, partner: Array) -> None:
    """Counts the pairs that a viewer, which keeps one stack a thread, gets wrong."""
    track, tracks = timeline.rows.track[rows], timeline.tracks
    pids, tids = np.array([(each.pid or 0, each.tid or 0) for each in tracks], np.int64).T
    threads = number(pids[track], tids[track])
    begins = timeline.rows.ph[rows] == ord("B")
    stacked = pair(begins.view(np.uint8), np.ones(len(rows), np.uint8), threads, threads, False)
    ends = ~begins & (partner >= 0)
    if len(wrong := np.sort(rows[ends & (stacked != partner)])):
        pairs = plural(int(ends.sum()), "begin and end pair")
        message = f"viewers mismatch {len(wrong):,} of {pairs}, because requests on one key cross"
        timeline.flag("crossing-pairs", wrong, message)
