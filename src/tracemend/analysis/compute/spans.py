"""Sets of moments, such as the time in which any kernel runs."""

from dataclasses import dataclass

import numpy as np

from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array


@dataclass(frozen=True)
class Spans:
    """Sorted intervals that do not touch."""

    starts: Array
    ends: Array

    @classmethod
    def covering(cls, starts: Array, ends: Array) -> Spans:
        if not len(starts):
            return cls(starts, ends)
        # Which end belongs to which start makes no difference to a union.
        starts, ends = np.sort(starts, kind="stable"), np.sort(ends, kind="stable")
        apart = np.flatnonzero(starts[1:] > ends[:-1])
        return cls(starts[np.append(0, apart + 1)], ends[np.append(apart, -1)])

    @classmethod
    def of(cls, trace: RankTrace, rows: Array) -> Spans:
        return cls.covering(trace.ts[rows], trace.end(rows))

    def __len__(self) -> int:
        return len(self.starts)

    def __or__(self, other: Spans) -> Spans:
        if not (self and other):
            return self or other
        return self.covering(np.append(self.starts, other.starts), np.append(self.ends, other.ends))

    def __sub__(self, other: Spans) -> Spans:
        if not (self and other):
            return self
        first = min(self.starts[0], other.starts[0]) - 1
        last = max(self.ends[-1], other.ends[-1]) + 1
        outside = Spans(np.append(first, self.ends), np.append(self.starts, last)) | other
        return Spans(outside.ends[:-1], outside.starts[1:])

    @property
    def length(self) -> int:
        return int((self.ends - self.starts).sum())

    def within(self, starts: Array, ends: Array) -> Array:
        """How much of each of these intervals is covered."""
        if not self:
            return np.zeros(len(starts), np.int64)
        before = np.append(0, np.cumsum(self.ends - self.starts))

        def until(times: Array) -> Array:
            begun = self.starts.searchsorted(times)
            ahead = self.ends[begun - 1] - times
            covered: Array = before[begun] - ahead.clip(0) * (begun > 0)
            return covered

        return until(ends) - until(starts)


def layered(layers: dict[str, Spans], starts: Array, ends: Array) -> dict[str, Array]:
    """Each interval's time in each layer. A moment counts for the first layer that covers it."""
    covered, so_far = Spans(starts[:0], ends[:0]), np.zeros(len(starts), np.int64)
    shares = {}
    for name, layer in layers.items():
        earlier = so_far
        if layer:
            covered |= layer
            so_far = covered.within(starts, ends)
        shares[name] = so_far - earlier
    return shares
