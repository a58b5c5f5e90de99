"""The rows that stay or go together: an end with its begin, and a flow with its slices."""

import numpy as np

from tracemend.model.flags import ENCLOSED, HAS_ID, INLINE_FLOW
from tracemend.model.summary import Role, Status
from tracemend.query.outline import Outline
from tracemend.scan.columns import Array
from tracemend.scan.events import phases


class Ties:
    """`points` are the rows of flows, by flow and then by time. `holders` has the slice that each
    is drawn on, or the point itself if there is none."""

    def __init__(self, outline: Outline) -> None:
        self.begins, self.ends = _pairs(outline)
        rows = np.flatnonzero(outline.flags & HAS_ID)
        rows = rows[phases("stf")[outline.ph[rows]] | (outline.flags[rows] & INLINE_FLOW > 0)]
        ids = outline.segment(rows).astype(np.int64) << 32 | outline.ref[rows]
        starts = outline.ph[rows] == ord("s")
        order = np.lexsort((~starts, outline.ts[rows], ids))
        self.points, ids, self._starts = rows[order], ids[order], starts[order]
        self.holders = _holders(outline, self.points)
        self.own_row = outline.flags[self.points] & INLINE_FLOW == 0

        opens = np.diff(ids, prepend=-1) != 0
        self._firsts, self._flow = np.flatnonzero(opens), np.cumsum(opens) - 1
        self._sizes = np.diff(self._firsts, append=len(ids))

    def complete(self, kept: Array) -> None:
        """Adds the whole of each flow that touches a kept slice, with its other slices."""
        touched = np.zeros(len(self._firsts), bool)
        touched[self._flow[np.flatnonzero(kept.take(self.holders))]] = True
        flows = np.flatnonzero(touched)
        sizes = self._sizes[flows]
        points = np.repeat(self._firsts[flows] - (sizes.cumsum() - sizes), sizes)
        points += np.arange(len(points))
        kept[self.points] = False
        kept[self.points[points]] = kept[self.holders[points]] = True
        kept[self.ends] = kept[self.begins]

    def limit(self, worth: Array) -> None:
        """Lowers flows and ends to the worth of their slices, so that no cut leaves one dangling.
        `worth` is a mask, or any grade of which the higher stay."""
        worth[self.ends] = worth[self.begins]
        if not len(self.points):
            return
        points = np.minimum(worth[self.points], worth[self.holders])
        for side in (self._starts, ~self._starts):
            best = np.maximum.reduceat(points * side, self._firsts)[self._flow]
            has_side = np.logical_or.reduceat(side, self._firsts)[self._flow]
            points = np.where(has_side, np.minimum(points, best), points)
        worth[self.points[self.own_row]] = points[self.own_row]


def _pairs(outline: Outline) -> tuple[Array, Array]:
    """The begins that have an end, and that end: it has their thread or id, and their end time."""
    ends = np.flatnonzero(outline.role == np.uint8(Role.END))
    if not len(ends):
        return ends, ends
    begins = np.flatnonzero(phases("Bb")[outline.ph] & (outline.status != Status.UNFINISHED))
    begins = begins[np.isin(outline.role[begins], (Role.SLICE, Role.ASYNC_SLICE))][::-1]
    nameless = outline.names.lengths[outline.name[ends]] <= 0
    by_name = ~np.isin(np.arange(len(outline.file.tracks)), outline.track[ends[nameless]])

    def in_order(rows: Array, times: Array) -> Array:
        is_async, track = phases("be")[outline.ph[rows]], outline.track[rows]
        stack = np.where(is_async, ~outline.ref[rows], track)
        name = outline.name[rows] * (by_name[track] & ~is_async)
        ordered: Array = rows[np.lexsort((name, times, stack, outline.segment(rows)))]
        return ordered

    return in_order(begins, outline.end(begins)), in_order(ends, outline.ts[ends])


def _holders(outline: Outline, points: Array) -> Array:
    flags, parent = outline.flags[points], outline.parent[points]
    holders = np.where((parent < 0) | (flags & INLINE_FLOW > 0), points, parent)
    # Without "bp": "e", a flow ends on the next slice of its thread.
    ahead = np.flatnonzero((outline.ph[points] == ord("f")) & (flags & ENCLOSED == 0))
    if len(ahead):
        slices = np.flatnonzero(outline.role == np.uint8(Role.SLICE))
        rows = np.concatenate((points[ahead], slices))
        is_slice = np.arange(len(rows)) >= len(ahead)
        longest_first = ~outline.dur[rows]
        order = np.lexsort((longest_first, is_slice, outline.ts[rows], outline.track[rows]))
        places, slice_places = np.flatnonzero(~is_slice[order]), np.flatnonzero(is_slice[order])
        following = np.append(rows[order[slice_places]], -1)[slice_places.searchsorted(places)]
        own = rows[order[places]]
        found = (following >= 0) & (outline.track[following] == outline.track[own])
        holders[ahead[order[places]]] = np.where(found, following, own)
    return holders
