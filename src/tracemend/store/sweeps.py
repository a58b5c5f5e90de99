# mypy: ignore-errors
"""The passes over a file's rows that numpy cannot express (compiled)."""

import cython
import numpy as np
from cython import cfunc, inline, nogil

from tracemend.scan.columns import Array
from tracemend.store.timeline import Timeline

Index = cython.typedef(cython.Py_ssize_t)
Long = cython.typedef(cython.longlong)
Word = cython.typedef(cython.ulonglong)

MIXER = cython.declare(Word, 0x5851F42D4C957F2D)
LATEST = cython.declare(Long, 2**63 - 1)
SEARCHED_LANES = cython.declare(cython.const[cython.int], 32)


def extent(ts: Long[::1], dur: Long[::1], chosen: cython.uchar[::1]) -> tuple[int, int, int]:
    """Of the chosen rows: the first start, the last start and the last end."""
    first: Long = LATEST
    last: Long = -LATEST - 1
    end: Long = last
    row: Index
    with nogil:
        for row in range(ts.shape[0]):
            if chosen[row]:
                first, last = min(first, ts[row]), max(last, ts[row])
                end = max(end, ts[row] + max(dur[row], 0))
    return first, last, end


def in_whole_microseconds(ts: Long[::1], chosen: cython.uchar[::1]) -> bool:
    row: Index = 0
    with nogil:
        while row < ts.shape[0] and not (ts[row] % 1000 and chosen[row]):
            row += 1
    return row == ts.shape[0]


def count_lanes(
    track: cython.int[::1], lane: cython.int[::1], chosen: cython.uchar[::1], tracks: Index
) -> Array:
    """For each track, how many lanes the chosen rows take."""
    lanes: cython.int[::1] = np.zeros(tracks, np.int32)
    row: Index
    with nogil:
        for row in range(track.shape[0]):
            if lanes[track[row]] <= lane[row] and chosen[row]:
                lanes[track[row]] = lane[row] + 1
    return np.asarray(lanes)


def number(first: Long[::1], second: Long[::1]) -> Array:
    """Numbers the distinct pairs from 0, in the order in which they appear."""
    count: Index = first.shape[0]
    mask: Index = (1 << int(2 * count).bit_length()) - 1
    slots: cython.int[::1] = np.zeros(mask + 1, np.int32)  # a row that holds the pair, plus 1
    numbers: cython.int[::1] = np.empty(count, np.int32)
    distinct: Index = 0
    row: Index
    with nogil:
        for row in range(count):
            # Ids mostly count up, so neighbours get neighbouring slots.
            mixed: Word = ((first[row] >> 3) * MIXER + second[row]) * MIXER
            slot: Index = ((mixed ^ mixed >> 32) * MIXER >> 29) + (first[row] & 7) & mask
            while slots[slot]:
                other: Index = slots[slot] - 1
                if first[other] == first[row] and second[other] == second[row]:
                    numbers[row] = numbers[other]
                    break
                slot = (slot + 9) & mask
            else:
                slots[slot], numbers[row] = row + 1, distinct
                distinct += 1
    return np.asarray(numbers)


def pair(
    begins: cython.uchar[::1],
    nameless: cython.uchar[::1],
    stack: cython.int[::1],
    name: cython.int[::1],
    queued: cython.bint,
) -> Array:
    """For begins and ends in time order, the partner of each, or -1.

    An end closes the newest open begin of its name (the oldest if `queued`), or of its stack if it
    has no name. `stack` and `name` come from `number`, and a name is that of one stack.
    """
    count: Index = begins.shape[0]
    partner: cython.int[::1] = np.full(count, -1, np.int32)
    top: cython.int[::1] = np.full(count, -1, np.int32)
    below: cython.int[::1] = np.empty(count, np.int32)
    head: cython.int[::1] = np.full(count, -1, np.int32)
    tail: cython.int[::1] = np.empty(count, np.int32)
    after: cython.int[::1] = np.full(count, -1, np.int32)
    row: Index
    with nogil:
        for row in range(count):
            if begins[row]:
                below[row], top[stack[row]] = top[stack[row]], row
                if queued and head[name[row]] >= 0:
                    after[tail[name[row]]] = row
                else:
                    after[row], head[name[row]] = head[name[row]], row
                tail[name[row]] = row
                continue
            begin: Index = top[stack[row]] if nameless[row] else head[name[row]]
            while begin >= 0 and partner[begin] >= 0:
                begin = below[begin] if nameless[row] else after[begin]
            if nameless[row]:
                top[stack[row]] = begin
            else:
                head[name[row]] = begin
            if begin >= 0:
                partner[begin], partner[row] = row, begin
    return np.asarray(partner)


@cython.final
@cython.cclass
class Nesting:
    """Puts each slice under the innermost one that holds it. One that crosses another goes to a
    further lane of its track, and overlaps within `rounding` are trimmed instead."""

    ts: Long[::1]
    dur: Long[::1]
    leaf: cython.uchar[::1]
    rounding: Long
    parent: cython.int[::1]
    depth: cython.int[::1]
    lane: cython.int[::1]
    trim: cython.short[::1]
    self_dur: Long[::1]
    covered: Long[::1]  # until when children have been taken off a slice's self time

    # Lanes are numbered across tracks; a track's first lane has the track's number.
    top: cython.int[::1]
    following: cython.int[::1]
    position: cython.int[::1]  # within its track
    used: Index
    lanes: cython.int[::1]  # per track
    turn: cython.int[::1]  # per track: the last one tried, in the ring of unsearched lanes

    def __init__(self, timeline: Timeline, leaf: Array, rounding: Long) -> None:
        """Fills the timeline's derived columns."""
        ts, out, tracks = timeline.rows.ts, timeline.derived, len(timeline.tracks)
        self.ts, self.dur, self.leaf, self.rounding = ts, timeline.rows.dur, leaf, rounding
        self.parent, self.depth, self.lane, self.trim = out.parent, out.depth, out.lane, out.trim
        self.self_dur, self.covered = out.self_dur, np.empty(len(ts), np.int64)
        self.top, self.following, self.position = np.empty((3, tracks + len(ts)), np.int32)
        self.lanes, self.turn = np.ones(tracks, np.int32), np.full(tracks, -1, np.int32)
        self.used = 0
        for _ in range(tracks):
            self._new_lane(0)

    def place(
        self,
        order: Long[::1],
        chosen: cython.uchar[::1],
        track: cython.int[::1],
        crossed: cython.int[::1],
    ) -> None:
        """Takes the chosen rows by start. One with a negative duration is a point, which only gets
        a parent. For a slice that leaves its first lane, `crossed` gets what it met there."""
        index: Index
        tied_until: Index = 0
        with nogil:
            for index in range(order.shape[0]):
                if index >= tied_until and chosen[order[index]]:
                    tied_until = self._longest_first(order, index)
                row: Index = order[index]
                if chosen[row] and self.dur[row] < 0:
                    self._bind(row, track[row])
                elif chosen[row]:
                    self._place(row, track[row], crossed)

    @cfunc
    @nogil
    @inline
    def _longest_first(self, order: Long[::1], first: Index) -> Index:
        """Sorts the rows that start together with one, and returns where they end."""
        end: Index = first + 1
        while end < order.shape[0] and self.ts[order[end]] == self.ts[order[first]]:
            end += 1
        stride: Index = 1
        while 3 * stride < end - first:
            stride = 3 * stride + 1
        index: Index
        while stride and end - first > 1:  # Shell's sort; the row's number breaks ties
            for index in range(first + stride, end):
                row: Index = order[index]
                at: Index = index
                while at - stride >= first:
                    other: Index = order[at - stride]
                    if self.dur[other] > self.dur[row]:
                        break
                    if self.dur[other] == self.dur[row] and other < row:
                        break
                    order[at], at = other, at - stride
                order[at] = row
            stride //= 3
        return end

    @cfunc
    @nogil
    def _new_lane(self, position: Index) -> Index:
        self.top[self.used], self.following[self.used] = -1, -1
        self.position[self.used] = position
        self.used += 1
        return self.used - 1

    @cfunc
    @nogil
    @inline
    def _end(self, row: Index) -> Long:
        return self.ts[row] + self.dur[row] - self.trim[row]

    @cfunc
    @nogil
    @inline
    def _below(self, row: Index) -> Index:
        parent: Index = self.parent[row]
        return parent if parent >= 0 and self.lane[parent] == self.lane[row] else -1

    @cfunc
    @nogil
    @inline
    def _open_slice(self, lane: Index, row: Index) -> Index:
        """The innermost slice of the lane that is still open when the row starts."""
        start: Long = self.ts[row]
        slice_: Index = self.top[lane]
        while slice_ >= 0 and self._end(slice_) <= start:
            slice_ = self._below(slice_)
        self.top[lane] = slice_
        while slice_ >= 0 and self._end(slice_) - start <= self.rounding:
            if self.ts[slice_] == start:
                break
            if not self.leaf[slice_] and start + self.dur[row] <= self._end(slice_):
                break
            slice_ = self._below(slice_)
        return slice_

    @cfunc
    @nogil
    @inline
    def _holds(self, slice_: Index, row: Index) -> cython.bint:
        return not self.leaf[slice_] and self._end(row) <= self._end(slice_) + self.rounding

    @cfunc
    @nogil
    @inline
    def _place(self, row: Index, track: Index, crossed: cython.int[::1]) -> cython.void:
        chosen: Index = -1
        parent: Index = -1
        last: Index = track
        lane: Index = track
        while lane >= 0:
            host: Index = self._open_slice(lane, row)
            if host < 0 or self._holds(host, row):
                if chosen < 0 or (host >= 0 and (parent < 0 or self.ts[host] > self.ts[parent])):
                    chosen, parent = lane, host
            last, lane = lane, self.following[lane]
        if chosen < 0:
            chosen = self._further_lane(track, last, row)
        start: Long = self.ts[row]
        sibling: Index = self.top[chosen]
        while sibling != parent:
            self.trim[sibling] += self._end(sibling) - start
            sibling = self._below(sibling)
        if parent >= 0:
            self.trim[row] = max(self._end(row) - self._end(parent), 0)
        elif chosen != track:
            parent = crossed[row] = self._open_slice(track, row)
            while parent >= 0 and not self._holds(parent, row):
                parent = self._below(parent)
        self.top[chosen], self.lane[row], self.parent[row] = row, self.position[chosen], parent
        self.self_dur[row], self.covered[row] = self.dur[row], start
        if parent >= 0:
            self.depth[row] = self.depth[parent] + 1
            end: Long = min(start + self.dur[row], self.ts[parent] + self.dur[parent])
            self.self_dur[parent] -= max(end - max(start, self.covered[parent]), 0)
            self.covered[parent] = max(end, self.covered[parent])

    @cfunc
    @nogil
    def _further_lane(self, track: Index, last: Index, row: Index) -> Index:
        """Past SEARCHED_LANES, only one lane is tried for each slice, so that time stays linear."""
        turn: Index = self.turn[track]
        if turn >= 0:
            self.turn[track] = self.following[turn]
            if self._open_slice(self.turn[track], row) < 0:
                return self.turn[track]
        lane: Index = self._new_lane(self.lanes[track])
        self.lanes[track] += 1
        if self.lanes[track] <= SEARCHED_LANES:
            self.following[last] = lane
        elif turn < 0:
            self.turn[track] = self.following[lane] = lane
        else:
            self.following[lane], self.following[turn] = self.following[turn], lane
        return lane

    @cfunc
    @nogil
    def _bind(self, row: Index, track: Index) -> cython.void:
        """Gives a point the slice around it that started last."""
        lane: Index = track
        while lane >= 0:
            slice_: Index = self.top[lane]
            while slice_ >= 0 and self._end(slice_) < self.ts[row]:
                slice_ = self._below(slice_)
            self.top[lane] = slice_
            parent: Index = self.parent[row]
            if slice_ >= 0 and (parent < 0 or self.ts[slice_] > self.ts[parent]):
                self.parent[row], self.lane[row] = slice_, self.lane[slice_]
            lane = self.following[lane]


def nearest(
    parent: cython.const[cython.int][::1], wanted: cython.const[cython.uchar][::1]
) -> Array:
    """For each row, itself or its nearest ancestor that is wanted, or -1."""
    found: cython.int[::1] = np.full(len(parent), -2, np.int32)
    row: Index
    with nogil:
        for row in range(parent.shape[0]):
            top: Index = row
            while top >= 0 and found[top] == -2 and not wanted[top]:
                top = parent[top]
            answer: Index = top if top < 0 or wanted[top] else found[top]
            below: Index = row
            while below != top:
                found[below] = answer
                below = parent[below]
            if top >= 0:
                found[top] = answer
    return np.asarray(found)
