"""Stretches of threads' time that belong to modules.

They are compared by time alone. Python frames cross annotations, so a slice's chain of parents may
miss a module's call that is around it.
"""

from typing import NamedTuple

import numpy as np

from tracemend.analysis.tree.around import latest
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array

_ROWS_AT_ONCE = 1 << 18


class Spans(NamedTuple):
    """Each begins with the slice `row`."""

    row: Array
    end: Array
    module: Array

    @classmethod
    def of(cls, trace: RankTrace, rows: Array, module: Array) -> Spans:
        """The slices that have a module."""
        rows = rows[module >= 0]
        return cls(rows, trace.end(rows), module[module >= 0])

    def joined(self, other: Spans) -> Spans:
        return Spans(*(np.concatenate(both) for both in zip(self, other, strict=True)))


class Pieces(NamedTuple):
    """Spans, cut so that none overlap: each moment goes to the open span that began last.
    They are sorted by `start`. `module` is -1 between spans."""

    row: Array
    track: Array
    start: Array
    dur: Array
    module: Array

    def at(self, trace: RankTrace, rows: Array) -> Array:
        """The piece in which each row starts, or -1."""
        return latest(self.track, self.start, trace.track[rows], trace.ts[rows])

    def modules_at(self, trace: RankTrace, rows: Array) -> Array:
        """The module in which each row starts. -1 stands for no row and for no module."""
        found, modules = np.full(len(rows), -1, np.int32), np.append(self.module, np.int32(-1))
        step = max(_ROWS_AT_ONCE, len(self.row))
        for first in range(0, len(rows), step):
            some = rows[first : first + step]
            found[first : first + step] = np.where(some < 0, -1, modules[self.at(trace, some)])
        return found


def pieces_of(trace: RankTrace, spans: Spans) -> Pieces:
    order = _outer_first(trace, spans.row, spans.end)
    row, end, module = (column[order] for column in spans)
    track, start = trace.track[row], trace.ts[row]
    outer, later = _outlasting(track, end, -1), _outlasting(track, end, 1)
    # A span's end changes nothing while one that began after it is open.
    ends = np.flatnonzero((later < 0) | (start[later] >= end))
    starts = np.flatnonzero(start < end)
    owner = np.concatenate((outer[ends], starts))
    time, track = np.concatenate((end[ends], start[starts])), track[np.concatenate((ends, starts))]
    order = np.lexsort((time, track))
    owner, time, track = owner[order], time[order], track[order]
    dur = np.where(owner < 0, 0, np.diff(time, append=0))
    order = np.argsort(time, kind="stable")
    owner = owner[order]
    module = np.where(owner < 0, -1, module[owner])
    return Pieces(row[owner], track[order], time[order], dur[order], module)


def callers(trace: RankTrace, rows: Array) -> Array:
    """For each slice, the index of the innermost other one around its middle, or -1."""
    ends = trace.end(rows)
    order = _outer_first(trace, rows, ends)
    track, start, end = trace.track[rows[order]], trace.ts[rows[order]], ends[order]
    outer, middle = _outlasting(track, end, -1), start + (end - start) // 2
    found = np.where(np.diff(track, prepend=-1) == 0, np.arange(len(rows)) - 1, -1)
    pending = np.arange(len(rows))
    while len(pending := pending[(found[pending] >= 0) & (end[found[pending]] <= middle[pending])]):
        found[pending] = outer[found[pending]]
    caller = np.empty(len(rows), np.int64)
    caller[order] = np.where(found < 0, -1, order[found])
    return caller


def _outer_first(trace: RankTrace, rows: Array, end: Array) -> Array:
    return np.lexsort((-end, trace.ts[rows], trace.track[rows]))


def _outlasting(track: Array, end: Array, way: int) -> Array:
    """For each span, the nearest one before (-1) or after (1) it on its track that ends later."""
    found = np.arange(len(end)) + way
    found[found == len(end)] = -1
    found[track[found] != track] = -1
    pending = np.arange(len(end))
    while len(pending := pending[(found[pending] >= 0) & (end[found[pending]] <= end[pending])]):
        found[pending] = found[found[pending]]
    return found
