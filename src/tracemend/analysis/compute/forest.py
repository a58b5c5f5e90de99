"""Slices of one sort, such as operators, as trees among themselves."""

import numpy as np

from tracemend.analysis.compute.tally import reduce
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array

_FARTHEST = 64  # levels within which a slice counts as a repeat of one around it


class Forest:
    """Indices are positions in `rows`. `above` is the index of the nearest one around, or -1."""

    def __init__(self, trace: RankTrace, rows: Array) -> None:
        self.rows, self._names = rows, trace.name[rows]
        index = np.full(len(trace) + 1, -1, np.int32)  # the last entry is for the row -1
        index[rows] = np.arange(len(rows), dtype=np.int32)
        if len(rows):
            index[:-1] = index[trace.enclosing(index[:-1] >= 0)]
        self._index = index
        self.above: Array = index[trace.parent[rows]]

    def own(self, rows: Array, values: Array) -> Array:
        """Sums each row's value into the innermost slice around it. Rows may be -1."""
        return reduce("sum", self._index[rows] + 1, values, len(self.rows) + 1)[1:]

    def with_inner(self, values: Array) -> Array:
        """Each slice's value plus those of all inside it. Each round reaches twice as far."""
        sums, reach = values.copy(), self.above.copy()
        active = np.flatnonzero(reach >= 0) if values.any() else reach[:0]
        while len(active):
            targets = reach[active]
            np.add.at(sums, targets, sums[active])
            reach[active] = further = reach[targets]
            active = active[further >= 0]
        return sums

    def outermost(self) -> Array:
        """For each slice, whether none around it has its name, so that its time is not counted."""
        first = np.ones(len(self.rows), bool)
        active = np.flatnonzero(self.above >= 0)
        around = self.above[active]
        for _ in range(_FARTHEST):
            if not len(active):
                break
            repeats = self._names[active] == self._names[around]
            first[active[repeats]] = False
            around = self.above[around]
            active, around = active[around >= 0], around[around >= 0]
        return first
