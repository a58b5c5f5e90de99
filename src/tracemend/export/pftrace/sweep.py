# mypy: ignore-errors
"""Takes slices and flow events in time order, to see what the order of packets must respect
and which slices each flow joins (compiled)."""

import cython
import numpy as np
from cython import cfunc, inline, nogil

from tracemend.export.pftrace.kinds import Fate, Part
from tracemend.scan.columns import Array

Index = cython.typedef(cython.Py_ssize_t)
Long = cython.typedef(cython.longlong)

ON_THREAD = cython.declare(Index, Part.ON_THREAD)
STARTS = cython.declare(Index, Part.STARTS_FLOW)
ENDS = cython.declare(Index, Part.ENDS_FLOW)
WAITS = cython.declare(Index, Part.WAITS)
HELD = cython.declare(Index, Fate.HELD)
JOINED = cython.declare(Index, Fate.JOINED)


@cython.final
@cython.cclass
class Sweep:
    """Fills `fate`, and the lists of flow ids that each row's begin and end carry. Arrow number n
    has the entries 2n and 2n + 1 of `links`, and an entry holds the next of its list, or 0."""

    ts: Long[::1]
    dur: Long[::1]
    part: cython.uchar[::1]
    ref: cython.int[::1]
    fate = cython.declare(cython.uchar[::1], visibility="readonly")
    at_begin = cython.declare(cython.int[::1], visibility="readonly")
    at_end = cython.declare(cython.int[::1], visibility="readonly")
    links = cython.declare(cython.int[::1], visibility="readonly")
    arrows = cython.declare(Index, visibility="readonly")
    source: cython.int[:, ::1]  # per flow: the slice that it is on, and the event that said so

    def __init__(self, columns: dict[str, Array]) -> None:
        self.ts, self.dur = columns["ts"], columns["dur"]
        self.part, self.ref = columns["part"], columns["ref"]
        self.fate = np.zeros(len(self.ts), np.uint8)
        self.at_begin, self.at_end = np.zeros((2, len(self.ts)), np.int32)
        self.links = np.zeros(2 * np.count_nonzero(columns["part"] & ENDS) + 2, np.int32)
        self.source = np.full((columns["ref"].max(initial=0) + 1, 2), -1, np.int32)

    def run(self, order: Long[::1], tid: cython.int[::1]) -> None:
        """`order` is by start, and then longest first. As when Perfetto reads JSON, a flow event
        is on the slice that began last on its thread."""
        threads: Index = np.max(tid, initial=0) + 1
        latest: cython.int[::1] = np.full(threads, -1, np.int32)
        waiting: cython.int[::1] = np.full(threads, -1, np.int32)  # flow ends, as a list
        before: cython.int[::1] = np.empty(len(order), np.int32)
        index: Index
        with nogil:
            for index in range(order.shape[0]):
                row: Index = order[index]
                thread: Index = tid[row]
                if self.part[row] & ON_THREAD:
                    last: Index = latest[thread]
                    if last >= 0 and self.ts[last] == self.ts[row]:
                        self.fate[row] = HELD if last > row else self.fate[last] & HELD
                    latest[thread] = row
                    while waiting[thread] >= 0:
                        self._flow(waiting[thread], row)
                        waiting[thread] = before[waiting[thread]]
                if self.part[row] & WAITS:
                    before[row], waiting[thread] = waiting[thread], row
                elif self.part[row] & (STARTS | ENDS) and latest[thread] >= 0:
                    self._flow(row, latest[thread])

    @cfunc
    @nogil
    def _flow(self, event: Index, slice_: Index) -> cython.void:
        """An end belongs to the last start or step, and leaves the flow open for more ends."""
        part: Index = self.part[event]
        flow: Index = self.ref[event]
        source: Index = self.source[flow, 0]
        if part & ENDS and source >= 0:
            self._join(source, slice_)
            self.fate[event] |= JOINED
            self.fate[self.source[flow, 1]] |= JOINED
        if part & STARTS and (source >= 0 or not part & ENDS):
            self.source[flow, 0], self.source[flow, 1] = slice_, event

    @cfunc
    @nogil
    @inline
    def _join(self, source: Index, target: Index) -> cython.void:
        """An arrow leaves the slice that has its id first. Of two that start together, the target
        has it on its end, or is held back if it is an instant."""
        self.arrows += 1
        link: Index = 2 * self.arrows
        self.links[link], self.at_begin[source] = self.at_begin[source], link
        if self.ts[source] == self.ts[target] and self.dur[target]:
            self.links[link + 1], self.at_end[target] = self.at_end[target], link + 1
        else:
            self.links[link + 1], self.at_begin[target] = self.at_begin[target], link + 1
            self.fate[target] |= HELD * (self.ts[source] == self.ts[target])
