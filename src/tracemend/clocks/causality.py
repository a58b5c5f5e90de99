"""Holds a solution to the one certain fact: no call that waits ends before its partners begin."""

import numpy as np

from tracemend.clocks.calls import RunCalls
from tracemend.clocks.solver import Solution
from tracemend.scan.columns import Array

_MARGIN = 4  # nanoseconds, for the rounding of offsets and drift
_MOST_STEPS = 60


class Causality:
    """Over the matched calls. A breach is the time by which a call ends too early."""

    def __init__(self, calls: RunCalls, leader: Array, clock_of: Array) -> None:
        self._all, self._leader, self._clock_of = calls, leader, clock_of
        self._take(np.flatnonzero(leader >= 0))

    def _take(self, chosen: Array) -> None:
        calls = self._all
        self.chosen, self.clock = chosen, self._clock_of[calls.owner[chosen]]
        self._start, self._end = calls.start[chosen], calls.end[chosen]
        self._waits, self._collective = calls.waits[chosen], self._leader[chosen]

    def _aligned(self, solution: Solution) -> tuple[Array, Array]:
        """A call that does not wait may end whenever it likes."""
        start, end = (time + solution.shift(self.clock, time) for time in (self._start, self._end))
        return start, np.where(self._waits, end, np.inf)

    def breaches(self, solution: Solution) -> tuple[Array, Array]:
        """Per call: by how much it ends too early, and by how much it starts too late."""
        start, end = self._aligned(solution)
        last_start, first_end = np.full(len(self._all), -np.inf), np.full(len(self._all), np.inf)
        np.maximum.at(last_start, self._collective, start)
        np.minimum.at(first_end, self._collective, end)
        return last_start[self._collective] - end, start - first_end[self._collective]

    def brackets(self, solution: Solution) -> tuple[Array, Array]:
        """How far each offset could fall, and rise, without a breach, while the roots stay."""
        everything = self.chosen
        tightest = self._leader[solution.evidence["tightest"]]
        tight = np.isin(self._collective, tightest)
        self._take(everything[tight])
        self._take(self.chosen[~np.isin(self._collective, self._breached(solution))])
        start, end = self._aligned(solution)
        _, collective = np.unique(self._collective, return_inverse=True)
        roots = solution.graph.root == np.arange(len(solution.offset))
        fall = _room(roots, self.clock, collective, -start, -end)
        rise = _room(roots, self.clock, collective, end, start)
        self._take(everything)
        return fall, rise

    def _breached(self, solution: Solution) -> Array:
        collectives: Array = self._collective[self.breaches(solution)[0] > 0]
        return collectives

    def enforce(self, solution: Solution) -> bool:
        """Moves the offsets the little that it takes. Returns whether any offsets will do."""
        early, _ = self.breaches(solution)
        if (worst := early.max(initial=0)) <= 0:
            return True
        estimate, everything = solution.offset, self.chosen
        self._take(everything[np.isin(self._collective, self._collective[early > -4 * worst])])
        for _ in range(_MOST_STEPS):
            early, late = self.breaches(solution)
            if early.max() <= 0:
                break
            up, down = np.zeros((2, len(estimate)))
            np.maximum.at(up, self.clock, early + _MARGIN)
            np.maximum.at(down, self.clock, late + _MARGIN)
            moved = solution.offset + 0.6 * (up - down)
            solution.offset = moved - moved[solution.graph.root]
        else:
            solution.offset = estimate
        self._take(everything)
        return solution.offset is not estimate

    def leave_alone(self, solution: Solution, candidates: Array) -> Array:
        """Gives the offset 0 to those candidates for which that breaches nothing new."""
        estimate = solution.offset
        before = np.maximum(*self.breaches(solution)) > 0 if candidates.any() else None
        while before is not None and candidates.any():
            solution.offset = np.where(candidates, 0, estimate)
            blamed = self.clock[(np.maximum(*self.breaches(solution)) > 0) & ~before]
            if not candidates[blamed].any():
                return candidates
            candidates = candidates.copy()
            candidates[blamed] = False
        solution.offset = estimate
        return candidates


def _room(roots: Array, clock: Array, collective: Array, limit: Array, time: Array) -> Array:
    """How far each clock can move before a call's `time` passes a partner's `limit`, when that
    partner has moved as far as it can. This is Bellman and Ford's search."""
    room = np.where(roots, 0, np.inf)
    for _ in range(len(room)):
        before, nearest = room.copy(), np.full(len(clock), np.inf)
        np.minimum.at(nearest, collective, limit + room[clock])
        np.minimum.at(room, clock, nearest[collective] - time)
        if (room >= before - 1).all():
            break
    return np.maximum(room, 0)
