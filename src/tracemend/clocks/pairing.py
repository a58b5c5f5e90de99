# mypy: ignore-errors
"""Lays one rank's calls against another's (compiled).

A call that waits cannot end before its partner begins, so each pair allows only an interval of
offsets between the two clocks. Along a right pairing those intervals keep a common part: the
bracket, which may move no faster than clocks drift.
"""

import cython
import numpy as np
from cython import cfunc, inline, nogil
from cython.cimports.libc.math import INFINITY, fabs

from tracemend.clocks import bounds
from tracemend.clocks.guesses import Guess
from tracemend.scan.columns import Array

Index = cython.typedef(cython.Py_ssize_t)
Long = cython.typedef(cython.longlong)
Time = cython.typedef(cython.double)

MOST_DRIFT = cython.declare(Time, bounds.MOST_DRIFT)
ROUNDING = cython.declare(Time, bounds.ROUNDING)
LOOKAHEAD = cython.declare(Index, 3)
MOST_PROBED = 128


@cython.final
@cython.cclass
class Pairing:
    """Lanes are arrays of call numbers, in order of start. -1 in a label stands for unknown."""

    start: cython.const[cython.double][::1]
    end: cython.const[cython.double][::1]
    waits: cython.const[cython.uchar][::1]
    step: cython.const[cython.longlong][::1]
    labels: cython.const[cython.longlong][:, ::1]  # operation, its counterpart, size, seq
    times: Time[::1]
    lags: Time[::1]
    longer: Time[::1]  # by how much the first lane's call outlasts its partner

    low: Time  # the bracket: what may be added to the second lane's clock
    high: Time
    now: Time

    tolerates_step = cython.declare(cython.bint, visibility="public")  # once in each probe

    # Of the shift in hand.
    any_waits: cython.bint
    unlike: Index
    other_steps: Index

    def __init__(self, start: Array, end: Array, waits: Array, step: Array, labels: Array) -> None:
        self.start, self.end, self.waits = start, end, waits.view(np.uint8)
        self.step, self.labels = step, labels
        self.times, self.lags, self.longer = np.empty((3, MOST_PROBED))

    def guesses(
        self, a: Long[::1], b: Long[::1], least: Index, probed: Index, position: Time
    ) -> list[Guess]:
        """Each shift that overlaps by `least` calls, and holds for `probed` calls in a row.
        `position`, from 0 to 1, says where in the overlap those lie."""
        found = []
        shift: Index
        self.any_waits = False
        for shift in range(a.shape[0]):
            self.any_waits |= self.waits[a[shift]]
        for shift in range(least - b.shape[0], a.shape[0] - least + 1):
            overlap: Index = min(a.shape[0] - max(shift, 0), b.shape[0] + min(shift, 0))
            length: Index = min(overlap, probed, self.lags.shape[0])
            i: Index = max(shift, 0) + cython.cast(Index, (overlap - length) * position)
            count: Index = self._probe(a, b, i, i - shift, length)
            if count:
                shares = (
                    self.unlike / cython.cast(Time, length),
                    self.other_steps / cython.cast(Time, length),
                )
                bounded = self.low > -INFINITY and self.high < INFINITY
                found.append(
                    Guess(i, i - shift, overlap, count, *shares, bounded, *self._shape(count))
                )
        return found

    def follow(self, a: Long[::1], b: Long[::1], i: Index, j: Index) -> Array:
        """Each call's partner, or -1, from one pair outwards. Passes over what one lane lacks."""
        partner: Long[::1] = np.full(a.shape[0], -1)
        used: cython.uchar[::1] = np.zeros(b.shape[0], np.uint8)
        self._walk(a, b, i, j, 1, partner, used)
        used[j] = False
        self._walk(a, b, i, j, -1, partner, used)
        return np.asarray(partner)

    def simultaneous(self, a: Long[::1], b: Long[::1]) -> Array:
        """On one clock: each call's partner, where just one like it runs at the same time."""
        partner: Long[::1] = np.full(a.shape[0], -1)
        claims: Long[::1] = np.zeros(b.shape[0], np.int64)
        first: Index = 0
        i: Index
        for i in range(a.shape[0]):
            while first < b.shape[0] and self.end[b[first]] < self.start[a[i]]:
                first += 1
            j: Index = first
            while j < min(b.shape[0], first + 64) and self.start[b[j]] <= self.end[a[i]]:
                if self._alike(a[i], b[j]) and self.end[b[j]] >= self.start[a[i]]:
                    partner[i] = j if partner[i] == -1 else -2
                    claims[j] += 1
                j += 1
        for i in range(a.shape[0]):
            partner[i] = b[partner[i]] if partner[i] >= 0 and claims[partner[i]] == 1 else -1
        return np.asarray(partner)

    @cfunc
    @nogil
    @inline
    def _alike(self, x: Index, y: Index) -> cython.bint:
        label: Index
        for label in range(1, 4):
            ours: Long = self.labels[x, label]
            theirs: Long = self.labels[y, label if label > 1 else 0]
            if ours != theirs and ours >= 0 and theirs >= 0:
                return False
        return True

    @cfunc
    @nogil
    @inline
    def _begin(self, x: Index) -> cython.void:
        self.low, self.high, self.now = -INFINITY, INFINITY, self.end[x]

    @cfunc
    @nogil
    @inline
    def _side(self, x: Index, y: Index, narrow: cython.bint) -> Index:
        """0 if the pair fits the bracket, which then narrows; -1 if y is too early; 1 if late."""
        moved: Time = fabs(self.end[x] - self.now) * MOST_DRIFT
        low: Time = self.start[x] - self.end[y] - ROUNDING if self.waits[y] else -INFINITY
        high: Time = self.end[x] - self.start[y] + ROUNDING if self.waits[x] else INFINITY
        if low > self.high + moved:
            return -1
        if high < self.low - moved:
            return 1
        if narrow:
            self.low, self.high = max(low, self.low - moved), min(high, self.high + moved)
            self.now = self.end[x]
        return 0

    @cfunc
    @nogil
    @inline
    def _probe(self, a: Long[::1], b: Long[::1], i: Index, j: Index, length: Index) -> Index:
        """Notes how far apart the pairs end, and returns their number, or 0 if too many misfit."""
        count: Index = 0
        breaches: Index = 0
        k: Index
        self.unlike = self.other_steps = 0
        has_stepped: cython.bint = False
        self._begin(a[i])
        for k in range(length):
            x: Index = a[i + k]
            y: Index = b[j + k]
            if min(self.step[x], self.step[y]) >= 0:
                self.other_steps += self.step[x] != self.step[y]
            if not self._alike(x, y):
                self.unlike += 1
            else:
                fits: cython.bint = self._side(x, y, True) == 0
                if not fits and self.tolerates_step and not has_stepped:
                    count -= count > 1  # the pair before may have the step inside it
                    has_stepped = True
                    self._begin(x)
                    fits = self._side(x, y, True) == 0
                breaches += not fits
                if self.waits[x] or not self.any_waits:
                    self.times[count] = self.end[x] - self.end[a[i]]
                    self.lags[count] = self.end[x] - self.end[y]
                    self.longer[count] = self.lags[count] - (self.start[x] - self.start[y])
                    count += 1
            if self.unlike + 2 * breaches > min(2 + k // 8, length // 8):
                return 0
        if self.tolerates_step and count >= (3 if has_stepped else 8):
            self._remove_step(count)
        return count

    @cfunc
    @nogil
    def _remove_step(self, count: Index) -> cython.void:
        """Splits the lags where two levels fit them best, and removes the difference."""
        total: Time = 0
        k: Index
        for k in range(count):
            total += self.lags[k] - self.lags[0]
        index: Index = count
        size: Time = 0
        best_gain: Time = 0
        before: Time = 0
        for k in range(1, count):
            before += self.lags[k - 1] - self.lags[0]
            change: Time = (total - before) / (count - k) - before / k
            if change * change * k * (count - k) > best_gain:
                index, size, best_gain = k, change, change * change * k * (count - k)
        for k in range(index, count):
            self.lags[k] -= size

    @cfunc
    def _shape(self, count: Index) -> tuple:
        """A Guess's lag, spread, jumps and waiting."""
        time: Time = 0
        lag: Time = 0
        longer: Time = 0
        k: Index
        for k in range(count):
            longer += self.longer[k] / count
            time += self.times[k] / count
            lag += (self.lags[k] - self.lags[0]) / count
        lag += self.lags[0]
        cross: Time = 0
        square: Time = 1
        for k in range(count):
            cross += (self.times[k] - time) * (self.lags[k] - lag)
            square += (self.times[k] - time) * (self.times[k] - time)
        slope: Time = max(-MOST_DRIFT, min(cross / square, MOST_DRIFT)) if count > 3 else 0
        spread: Time = 0
        jumps: Time = 0
        waiting: Time = 0
        for k in range(count):
            self.lags[k] -= lag + slope * (self.times[k] - time)
            waiting += fabs(self.longer[k] - longer)
            spread += fabs(self.lags[k])
            jumps += fabs(self.lags[k] - self.lags[k - 1]) if k else 0
        return lag, spread / count, jumps / max(count - 1, 1), waiting / count

    @cfunc
    def _walk(
        self,
        a: Long[::1],
        b: Long[::1],
        i: Index,
        j: Index,
        way: Index,
        partner: Long[::1],
        used: cython.uchar[::1],
    ) -> cython.void:
        """`j` is the next call of b by order. The one before it may be free, after a swap."""
        self._begin(a[i])
        while 0 <= i < a.shape[0]:
            x: Index = a[i]
            k: Index = j - way * (self.waits[x] and self.high < INFINITY) * 2
            tried: Index = 0
            while tried < LOOKAHEAD and ((k - j) * way < 0 or 0 <= k < b.shape[0]):
                if 0 <= k < b.shape[0] and not used[k]:
                    passed: cython.bint = (k - j) * way < 0
                    fits: cython.bint = self._alike(x, b[k]) and (self.waits[b[k]] or not passed)
                    side: Index = self._side(x, b[k], fits)
                    if fits and side == 0:
                        partner[i], used[k] = b[k], True
                        j = j if passed else k + way
                        break
                    if side == -way and not passed:
                        j = k + way
                    else:
                        tried += not passed
                k += way
            i += way
