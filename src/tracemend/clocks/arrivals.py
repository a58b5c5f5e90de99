"""Who came when to each collective, and how long each waited for the last."""

from dataclasses import dataclass

import numpy as np

from tracemend.clocks.collectives import Collectives
from tracemend.scan.columns import Array


@dataclass
class Arrivals:
    """An entry per call. Only `id` means anything for one that is unmatched."""

    id: Array  # from 0, in order of time; -1 if unmatched
    traced: Array  # how many calls its collective has
    complete: Array  # whether that is one for each rank of the group
    last: Array
    wait: Array


def arrivals(found: Collectives) -> Arrivals:
    count = len(found.calls)
    leader = np.where(found.leader < 0, np.arange(count), found.leader)
    last_start, last = np.full(count, -np.inf), np.zeros(count, np.int64)
    np.maximum.at(last_start, leader, found.start)
    latest = np.flatnonzero(found.start == last_start[leader])
    last[leader[latest]] = latest

    leaders = np.unique(found.leader[found.leader >= 0])
    ids = np.full(count, -1)
    ids[leaders[np.argsort(last_start[leaders], kind="stable")]] = np.arange(len(leaders))
    sizes = np.array([len(circle.group.ranks) * circle.sure for circle in found.circles] + [0])
    traced = np.bincount(leader, minlength=count)[leader]
    wait = np.round(np.minimum(last_start[leader], found.end) - found.start).astype(np.int64)
    complete = (traced == sizes[found.circle]) & found.calls.timed
    complete &= (found.calls.main == np.arange(count)) & ~found.is_ambiguous
    return Arrivals(ids[leader], traced, complete, last[leader] == np.arange(count), wait)
