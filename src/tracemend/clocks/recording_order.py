"""Recovers the order of calls on a clock that was set back, where their times overlap."""

from itertools import pairwise

import numpy as np

from tracemend.clocks.calls import RunCalls, stored_columns
from tracemend.scan.columns import Array


def find_calls_after_rewind(calls: RunCalls, clock_of_call: Array) -> Array:
    """Return a mask of the calls that were recorded after their clock stepped back.

    The calls of a thread or stream run in the order of their issue, and step numbers
    order a rank's files, so time that decreases in either order shows the step.
    """
    is_late, is_ordered = np.zeros((2, len(calls)), bool)
    rewinds: dict[int, list[tuple[float, float]]] = {}
    for sequence in _list_sequences(calls):
        start = calls.start[sequence]
        if len(decreases := np.flatnonzero(np.diff(start) < 0)) == 1:
            index = int(decreases[0]) + 1
            is_ordered[sequence] = is_late[sequence[index:]] = True
            times = start[index - 1], start[index]
            rewinds.setdefault(int(clock_of_call[sequence[0]]), []).append(times)
    for clock, times_of_sequences in rewinds.items():
        last_before = max(before for before, _ in times_of_sequences)
        first_after = min(after for _, after in times_of_sequences)
        others = np.flatnonzero((clock_of_call == clock) & ~is_ordered)
        start = calls.start[others]
        is_near_first = (start >= first_after) & (start < (first_after + last_before) / 2)
        is_late[others] = is_near_first | (start > last_before)
    for index, member in enumerate(calls.members if rewinds else ()):
        # If the order of issue holds across tracks, it places the calls of the other tracks.
        span, stored = calls.span(index), stored_columns(member)
        orders, track = stored["issue_order"], stored["track"]
        late, ordered = is_late[span], is_ordered[span]
        early_orders, late_orders = orders[ordered & ~late], orders[ordered & late]
        track_changes = np.count_nonzero(np.diff(track[np.argsort(orders)]))
        is_interleaved = track_changes >= len(np.unique(track))
        if (
            is_interleaved
            and 0 <= early_orders.max(initial=-1) < late_orders.min(initial=2**62) < 2**62
        ):
            late[~ordered & (orders < early_orders.max())] = False
            late[~ordered & (orders > late_orders.min())] = True
    return is_late


def _is_sorted_by_time(stored: dict[str, Array], order: Array) -> bool:
    return bool(
        ((np.diff(stored["start"][order]) >= 0) | (np.diff(stored["track"][order]) != 0)).all()
    )


def _list_sequences(calls: RunCalls) -> list[Array]:
    """Return index arrays of calls that are in recording order: one for each track of a file, and
    one for each two files of a rank with ascending step numbers."""
    sequences: list[Array] = []
    windows: dict[int, list[Array]] = {}
    for index, member in enumerate(calls.members):
        stored, span = stored_columns(member), calls.span(index)
        timed = np.flatnonzero(calls.has_start[span])
        order = timed[np.lexsort((stored["issue_order"][timed], stored["track"][timed]))]
        if _is_sorted_by_time(stored, order):  # perhaps by another tool; the steps keep the order
            stepped = timed[stored["step"][timed] >= 0]
            order = stepped[np.lexsort((stored["step"][stepped], stored["track"][stepped]))]
        edges = np.flatnonzero(np.diff(stored["track"][order])) + 1
        sequences += np.split(order + span.start, edges)
        if len(timed):
            windows.setdefault(member.rank, []).append(timed + span.start)
    for rank_windows in windows.values():
        rank_windows.sort(key=lambda window: int(calls.step[window].max()))
        for earlier, later in pairwise(rank_windows):
            if 0 <= calls.step[earlier].max() < calls.step[later].max():
                sequences.append(np.concatenate((earlier, later)))
    return sequences
