"""Offsets from Composer's markers: the times at which the ranks left one barrier.

Ranks leave a barrier up to 150 ms apart even on one host, so a marker says more about scheduling
than about its rank's clock. A host's earliest marker is the nearest to the barrier's true end.
"""

from collections import defaultdict
from statistics import median_low

from tracemend.model.summary import Marker

Estimate = tuple[int, int | None]
"""An offset and its uncertainty."""


def host_offset(reference: list[list[Marker]], host: list[list[Marker]]) -> Estimate | None:
    """Each argument has the markers of one host's ranks, in the order of their barriers."""
    ours, theirs = _by_barrier(reference), _by_barrier(host)
    if not ours or len(ours) != len(theirs):
        return None
    offsets, errors = [], []
    for own, other in zip(ours, theirs, strict=True):
        offsets.append(min(m.time_ns for m in own) - min(m.time_ns for m in other))
        errors.append(_error(own, other))
    known = [error for error in errors if error is not None]
    return median_low(offsets), max(known) if known else None


def _by_barrier(ranks: list[list[Marker]]) -> list[list[Marker]]:
    barriers = defaultdict(list)
    most = max(map(len, ranks), default=0)
    for markers in ranks:
        for index, marker in enumerate(markers if len(markers) == most else []):
            barriers[index].append(marker)
    return list(barriers.values())


def _error(*hosts: list[Marker]) -> int | None:
    """The largest bound that a rank states, or the spread within a host if that is larger."""
    bounds = [m.error_ns for markers in hosts for m in markers if m.error_ns is not None]
    for markers in hosts:
        if len(markers) > 1:
            bounds.append(max(m.time_ns for m in markers) - min(m.time_ns for m in markers))
    return max(bounds, default=None)
