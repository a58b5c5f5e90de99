"""What stands for a rank while its tracks are closed. It is small, and outlives its trace."""

import numpy as np

from tracemend.formats import kineto_names
from tracemend.query.recent import Recent
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array
from tracemend.store.sweeps import extent
from tracemend.viewer.timeline.levels import Columns, Slices
from tracemend.viewer.timeline.links import call_rows, tone_categories
from tracemend.viewer.viewed import HELD_ROWS, Viewed

_BINS = 1000


class Summary:
    """The `levels` are the rank's work and its collectives. `about` has its steps, the extent
    of its slices, and for the minimap the share of each part of the run that each level fills."""

    def __init__(self, trace: RankTrace, origin: int, duration: int) -> None:
        self.names, self.cats = trace.names, trace.cats
        self.levels: list[Slices] = []
        edges, busy = np.linspace(0, max(duration, 1), _BINS + 1), []
        for rows in _chief(trace):
            ts, dur = trace.ts[rows], trace.dur[rows]
            cat = trace.once(tone_categories)[rows]
            columns = Columns(ts, dur, trace.name[rows], cat, rows.astype(np.int32))
            self.levels.append(Slices(columns, np.arange(len(rows), dtype=np.int32)))
            busy.append(_busy(ts - origin, dur, edges).round(2).tolist())
        marks = trace.marks
        steps = trace.step[marks], trace.ts[marks] - origin, trace.end(marks) - origin
        first, _, last = extent(trace.ts, trace.dur, trace.is_slice.view(np.uint8))
        self.about = {
            "steps": np.stack(steps, axis=1).tolist(),
            "extent": [first - origin, last - origin] if first <= last else [],
            "busy": busy,
        }


def _held(_: Viewed) -> Recent:
    return Recent(5 * HELD_ROWS)


def summary_of(viewed: Viewed, rank: int) -> Summary:
    weight = sum(each.segment.events for each in viewed.ranks.get(rank, ()))
    return viewed.once(_held).get(
        rank, weight, lambda: Summary(viewed.trace(rank), viewed.origin, viewed.duration)
    )


def _chief(trace: RankTrace) -> tuple[Array, Array]:
    """The rank's kernels, or else its operators, or else all slices; and its collectives."""
    calls = call_rows(trace)
    for cats in (kineto_names.GPU_CATS, kineto_names.OPERATOR_CATS, None):
        if len(work := trace.slices(cats)):
            break
    work = work[np.isin(work, calls, invert=True, kind="table")]
    return _outermost(trace, work), _outermost(trace, calls[trace.is_slice[calls]])


def _outermost(trace: RankTrace, rows: Array) -> Array:
    """By time, those that reach past all that start before them."""
    rows = rows[np.argsort(trace.ts[rows], kind="stable")]
    reach = np.maximum.accumulate(trace.end(rows))
    chosen: Array = rows[np.append(True, reach[1:] > reach[:-1])[: len(rows)]]
    return chosen


def _busy(start: Array, dur: Array, edges: Array) -> Array:
    if not len(start):
        return np.zeros(0)
    end = start + dur
    start = np.maximum(start, np.append(start[0], end[:-1]))
    total = np.cumsum(end - start)
    times, sums = (
        np.column_stack(pair).ravel() for pair in ((start, end), (total - end + start, total))
    )
    shares: Array = np.diff(np.interp(edges, times, sums)) / np.diff(edges)
    return shares
