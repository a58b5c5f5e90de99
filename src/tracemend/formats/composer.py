"""Composer's profiler. A file holds Composer's own events in Unix time, and torch's events
relative to a base time that it does not state. `pid` is the rank."""

from typing import Any

import numpy as np

from tracemend.formats.kineto_names import BASE_PERIOD_NS, INSTANT_CAT
from tracemend.formats.layout import Layout, whole_number
from tracemend.model.summary import Marker, Segment
from tracemend.model.units import ABSENT, MICROSECOND
from tracemend.scan.events import Events, phases

_RANK, _SYNC, _ERROR = "global_rank", "clock_sync_timestamp_us", "clock_sync_error_bound"
_UNIX_TIME = 10 * BASE_PERIOD_NS


def layout(metadata: dict[str, Any], events: Events) -> Layout | None:
    columns = events.columns
    stated: dict[int, dict[str, int]] = {}
    own_track = np.zeros(len(events.tracks), bool)
    for row, name, args in events.metadata(_RANK, _SYNC, _ERROR):
        rank = whole_number(events.tracks[columns.track[row]][0])
        value = whole_number(args.get("value"), high=2**52)
        if rank is not None and value is not None:
            stated.setdefault(rank, {})[name] = value * MICROSECOND
            own_track[columns.track[row]] = True
    if not stated:
        return None
    ranks = sorted(stated)
    place = {rank: index for index, rank in enumerate(ranks)}
    rank_of = np.array([place.get(whole_number(pid) or 0, 0) for pid, _ in events.tracks])
    timeless = columns.ts == ABSENT
    torch_cat = np.array([cat in (None, INSTANT_CAT) for cat in events.cats])
    own = own_track[columns.track] & phases("BEiCM")[columns.ph] & ~torch_cat[columns.cat]
    own = own & (columns.ts > _UNIX_TIME) | timeless
    segment_of = 2 * rank_of[columns.track] + ~own

    # Composer's merger adds sort indexes without a time, and moves each rank by its own marker.
    added = events.names.equal("thread_sort_index")[columns.name] & timeless
    merged = len(ranks) > 1 or bool(added.any())
    first_sync = stated[ranks[0]].get(_SYNC)
    segments = []
    for index, rank in enumerate(ranks):
        sync = stated[rank].get(_SYNC)
        marker = None if sync is None else Marker(sync, stated[rank].get(_ERROR))
        moved = sync - first_sync if merged and sync and first_sync else 0
        own_times = columns.ts[(segment_of == 2 * index) & ~timeless]
        torch_times = columns.ts[segment_of == 2 * index + 1]
        periods = 0
        if len(torch_times) and (sync or len(own_times)):
            apart = float(sync or np.median(own_times)) - float(np.median(torch_times))
            periods = max(round(apart / BASE_PERIOD_NS), 0)
        base = moved + periods * BASE_PERIOD_NS
        segments += [
            Segment("composer", "framework", rank, base_ns=moved, marker=marker, merged=merged),
            Segment("kineto", "events", rank, base_ns=base, embedded=True, merged=merged),
        ]
    return Layout("composer", segments, segment_of, open_pairs=True)
