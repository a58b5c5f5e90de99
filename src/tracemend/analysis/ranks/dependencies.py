"""What held up each kernel, copy and call of a rank: whatever it needs that came last."""

import numpy as np

from tracemend.analysis.device import device_work
from tracemend.analysis.ranks.calls import rank_calls
from tracemend.analysis.ranks.host import collective_waits, device_waits
from tracemend.model.units import ABSENT, MICROSECOND
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array

_PROMPT = 20 * MICROSECOND  # work that starts later than this after it could was waiting for more


class Dependencies:
    """Tasks are device work and calls, by start. `before` is the task that held each up, or -1.
    Where it did so by way of the CPU, `issued` is when the CPU let the task go; else it is ABSENT.
    """

    def __init__(self, trace: RankTrace) -> None:
        work, calls = trace.once(device_work), trace.once(rank_calls)
        on_cpu = calls.rows[~calls.on_gpu]
        rows = np.concatenate((work.rows, on_cpu))
        order = np.argsort(trace.ts[rows], kind="stable")
        self.rows = rows = rows[order]
        self.start, self.end = trace.ts[rows], trace.end(rows)
        self._by_row = np.argsort(rows)
        self.call = np.full(len(rows), -1)  # indexes `calls`
        self.call[self.task_of(calls.rows)] = np.arange(len(calls.rows))

        waits = trace.once(device_waits), trace.once(collective_waits)
        resumed = np.concatenate([each.end for each in waits])
        causes = self.task_of(np.concatenate([each.cause for each in waits]))
        self._resumed, self._cause = np.sort(resumed), np.append(causes[np.argsort(resumed)], -1)

        launch = np.concatenate((work.launch, on_cpu))[order]
        launched = np.where(launch < 0, ABSENT, np.minimum(trace.ts[launch], self.start))
        ready = np.where(launch < 0, ABSENT, np.minimum(trace.end(launch), self.start))
        track = trace.track[rows]
        before = _previous(track)
        free = np.where(before < 0, ABSENT, self.end[before])
        by_cpu = ready > free
        late = (self.start > np.maximum(ready, free) + _PROMPT) & (order < len(work.rows))
        pids = np.array([each.pid or 0 for each in trace.tracks], np.int64)[track]
        other = self._other_stream(late, pids, launched, np.maximum(ready, free))
        by_cpu &= other < 0
        before = np.where(by_cpu, self.holding_cpu(launched), np.where(other < 0, before, other))
        self.before = np.where(before < np.arange(len(rows)), before, -1)
        self.issued = np.where(by_cpu, launched, ABSENT)

    def task_of(self, rows: Array) -> Array:
        tasks: Array = self._by_row[self.rows.searchsorted(rows, sorter=self._by_row)]
        return tasks

    def holding_cpu(self, times: Array) -> Array:
        """The task for which the CPU last waited before each time, or -1."""
        tasks: Array = self._cause[self._resumed.searchsorted(times, "right") - 1]
        return tasks

    def _other_stream(self, late: Array, device: Array, launched: Array, ready: Array) -> Array:
        """A wait for another stream's event is seldom recorded. The work that was launched earlier
        and ended last before a late start stands for it."""
        found = np.full(len(late), -1)
        for each in np.unique(device[late]).tolist():
            own = np.flatnonzero(device == each)
            own, asking = own[np.argsort(self.end[own], kind="stable")], own[late[own]]
            place = self.end[own].searchsorted(self.start[asking], "right") - 1
            other = own[place]
            fits = (place >= 0) & (self.end[other] > ready[asking])
            fits &= launched[other] <= launched[asking]
            found[asking[fits]] = other[fits]
        return found


def _previous(track: Array) -> Array:
    order = np.argsort(track, kind="stable")
    found = np.full(len(track), -1)
    same = track[order[1:]] == track[order[:-1]]
    found[order[1:][same]] = order[:-1][same]
    return found
