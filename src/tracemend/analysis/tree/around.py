"""What a thread was in the middle of, at given moments."""

import numpy as np

from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array, marked


def slices_around(trace: RankTrace, rows: Array) -> Array:
    """For each of these instants, the innermost slice around it on its thread, or -1."""
    found = np.full(len(rows), -1)
    if not len(rows):
        return found
    used = np.zeros(len(trace.tracks), bool)
    used[trace.track[rows]] = True
    slices = np.flatnonzero(trace.is_slice & marked(used, trace.track))
    if not len(slices):
        return found
    slices = slices[np.argsort(trace.ts[slices], kind="stable")]
    _outer_first(trace, slices)
    ts = trace.ts[rows]
    last = latest(trace.track[slices], trace.ts[slices], trace.track[rows], ts)
    pending = np.flatnonzero(last >= 0)
    found[pending] = slices[last[pending]]
    while len(pending := pending[trace.end(found[pending]) < ts[pending]]):
        found[pending] = trace.parent[found[pending]]
        pending = pending[found[pending] >= 0]
    return found


def latest(track: Array, ts: Array, asked_track: Array, asked_ts: Array) -> Array:
    """Of moments that are sorted by time: the index of the last one that is on the asked track
    and not after the asked time, or -1."""
    if not len(ts):
        return np.full(len(asked_ts), -1)
    order = np.argsort(track, kind="stable")
    keys = track[order].astype(np.int64) * len(ts) + order
    first = asked_track.astype(np.int64) * len(ts)
    at = keys.searchsorted(first + ts.searchsorted(asked_ts, "right")) - 1
    return np.where((at >= 0) & (keys[at] >= first), order[at], -1)


def _outer_first(trace: RankTrace, slices: Array) -> None:
    """Reorders the slices that start together."""
    ts = trace.ts[slices]
    tied = np.zeros(len(slices) + 1, bool)
    tied[1:-1] = ts[1:] == ts[:-1]
    places = np.flatnonzero(tied[1:] | tied[:-1])
    some = slices[places]
    slices[places] = some[np.lexsort((-trace.dur[some], ts[places]))]
