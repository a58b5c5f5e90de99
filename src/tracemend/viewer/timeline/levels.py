"""A level is one line of the timeline. It gives a few items per pixel, however much it holds.

An item is five doubles. For slices: start, end, how many it stands for, the row of one of them, and
that one's label. For a counter: time, lowest and highest value, the last one's row, and its value.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracemend.scan.columns import Array

ITEM = 5
LABEL = 4
CAT = 2**31  # a label is its category times this, plus its name


class Window(NamedTuple):
    """On the aligned clock. What starts within one `grain` is merged, unless that is 0."""

    origin: int
    start: int
    end: int
    grain: int

    def cuts(self, starts: Array) -> Array:
        """Indexes between which lie the sorted `starts` of each grain. The first two come from
        before the window: one may reach into it, and so may one that overlaps that by rounding."""
        first, stop = starts.searchsorted((self.start, self.end + 1)).tolist()
        earlier = np.arange(max(first - 2, 0), first + 1)
        if not self.grain or stop - first < (self.end - self.start) // self.grain // 8:
            return np.concatenate((earlier, np.arange(first + 1, stop + 1)))
        edges = np.arange(self.start, self.end + 1, self.grain)
        cuts = np.concatenate((earlier, starts[first:stop].searchsorted(edges) + first, [stop]))
        return _distinct(cuts)


class Columns(NamedTuple):
    """Of a trace. If they hold only some of its rows, `rows` says which."""

    ts: Array
    dur: Array
    name: Array
    cat: Array
    rows: Array | None = None


class Slices:
    """Rows that do not overlap. They are sorted when first shown."""

    def __init__(self, columns: Columns, rows: Array) -> None:
        self._columns, self._ts, self._dur, self._rows = columns, columns.ts, columns.dur, rows

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        rows = self._rows
        starts = self._ts.take(rows)
        if (starts[1:] <= starts[:-1]).any():
            order = np.argsort(starts, kind="stable")
            if (np.diff(starts[order]) == 0).any():  # an empty slice before one that starts with it
                order = np.lexsort((self._dur.take(rows), starts))
            return rows[order], starts[order]
        return rows, starts

    def touching(self, start: int, end: int) -> Array:
        """The rows that start in this range, or are running at its start."""
        rows, starts = self._sorted
        first, stop = starts.searchsorted((start, end)).tolist()
        earlier = rows[max(first - 2, 0) : first]
        running = self._ts[earlier] + self._lengths(earlier) > start
        found = np.concatenate((earlier[running], rows[first:stop]))
        return found if self._columns.rows is None else self._columns.rows[found]

    def items(self, window: Window) -> Array:
        rows, starts = self._sorted
        cuts = window.cuts(starts)
        # Only the last of a grain can be longer than it. That one stays apart.
        lasts = cuts[1:] - 1
        long = lasts[self._lengths(rows[lasts]) >= window.grain]
        cuts = _distinct(np.sort(np.concatenate((cuts, long)), kind="stable"))
        firsts, lasts = cuts[:-1], cuts[1:] - 1
        start, end = starts[firsts], starts[lasts] + self._lengths(rows[lasts])
        # The slice at the middle stands for all, so colours show by their share of the time.
        middle = starts.searchsorted(start + (end - start) // 2, "right") - 1
        shown = rows[middle.clip(firsts, lasts)]
        own = self._columns
        label = own.cat[shown] * float(CAT) + own.name[shown]
        shown = shown if own.rows is None else own.rows[shown]
        columns = start - window.origin, end - window.origin, np.diff(cuts), shown, label
        return np.stack(columns, axis=1, dtype=np.float64)

    def _lengths(self, rows: Array) -> Array:
        lengths: Array = np.maximum(self._dur[rows], 0)
        return lengths


class Samples(NamedTuple):
    """A counter's rows, by time."""

    rows: Array
    times: Array
    values: Array

    def items(self, window: Window) -> Array:
        cuts = window.cuts(self.times)
        firsts, lasts, values = cuts[:-1], cuts[1:] - 1, self.values[: cuts[-1]]
        if not len(firsts):
            return np.zeros((0, ITEM))
        low, high = np.minimum.reduceat(values, firsts), np.maximum.reduceat(values, firsts)
        columns = self.times[firsts] - window.origin, low, high, self.rows[lasts], values[lasts]
        return np.stack(columns, axis=1, dtype=np.float64)


def _distinct(ordered: Array) -> Array:
    distinct: Array = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    return distinct
