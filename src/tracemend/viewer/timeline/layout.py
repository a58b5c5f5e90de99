"""Sorts a rank's rows into tracks, and each track's into levels."""

import threading
from collections import defaultdict
from enum import IntEnum
from itertools import groupby

import numpy as np
from msgspec import Struct

from tracemend.export.threads import plan_threads
from tracemend.model.summary import Role, Track
from tracemend.model.units import ABSENT
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array
from tracemend.scan.events import phases
from tracemend.store.sweeps import nearest
from tracemend.viewer.timeline.levels import Columns, Samples, Slices
from tracemend.viewer.timeline.links import tone_categories
lazy from tracemend.viewer.timeline.counters import counter_series

FIRST_LEVEL = 2
_INSTANTS = phases("iIRnpPNOD")
_HELPER_SHARE = 0.01  # of the events of the busiest thread in its process


class Kind(IntEnum):
    SLICES = 0
    INSTANTS = 1
    ASYNC = 2
    COUNTER = 3


class Shown(Struct):
    """A track of the page. It has `count` levels from `first`."""

    process: str
    name: str
    kind: str
    first: int
    count: int
    pid: int | None
    tid: int | None
    bounds: tuple[float, float] | None = None  # of a counter


class Layout:
    """Get it through `layout_of`. Levels are numbered after those of the rank's summary, and
    `level` has each row's own, or -1 where it is not drawn."""

    def __init__(self, trace: RankTrace) -> None:
        self.levels: list[Slices | Samples] = []
        columns = Columns(trace.ts, trace.dur, trace.name, trace.once(tone_categories))
        self.tracks: list[Shown] = []
        threads, thread_of = _threads(trace)
        keys, key = _keys(trace, thread_of)
        # Numpy sorts 16 bits by radix, in linear time.
        order = np.argsort(key, kind="stable").astype(np.int32)
        edges = np.append(0, np.cumsum(np.bincount(key, minlength=len(keys)))).tolist()
        found: dict[tuple[int, int], list[int]] = defaultdict(list)
        for index, (thread, kind) in enumerate(keys):
            found[thread, kind] += [index] * (edges[index] < edges[index + 1])

        counters: dict[int, list[tuple[str, Samples]]] = defaultdict(list)
        if (trace.ph == ord("C")).any():
            for track, title, samples in counter_series(trace):
                counters[int(thread_of[track])].append((title, samples))
        level_of_key = np.full(len(keys) + 1, -1, np.int32)
        sizes = np.zeros(len(threads) + 1, np.int64)
        np.add.at(sizes, [thread for thread, _ in keys], np.diff(edges)[: len(keys)])
        stepping = set(thread_of[trace.track[trace.marks]].tolist())
        for thread in _main_first([each[0] for each in threads], sizes.tolist(), stepping):
            process, name, each = threads[thread]
            for kind in (Kind.SLICES, Kind.INSTANTS, Kind.ASYNC):
                if indexes := found[thread, kind]:
                    level_of_key[indexes] = FIRST_LEVEL + len(self.levels) + np.arange(len(indexes))
                    spans = (slice(edges[index], edges[index + 1]) for index in indexes)
                    levels = [Slices(columns, order[span]) for span in spans]
                    self._add(process, each, name, kind, *levels)
            for title, samples in counters[thread]:
                self._add(process, each, title, Kind.COUNTER, samples)
                self.tracks[-1].bounds = float(samples.values.min()), float(samples.values.max())
        self.level: Array = level_of_key.take(key)

    def _add(
        self, process: str, track: Track, name: str, kind: Kind, *levels: Slices | Samples
    ) -> None:
        place = FIRST_LEVEL + len(self.levels), len(levels)
        self.tracks.append(Shown(process, name, kind.name.lower(), *place, track.pid, track.tid))
        self.levels += levels


_building = threading.Lock()


def layout_of(trace: RankTrace) -> Layout:
    with _building:
        return trace.once(Layout)


def _threads(trace: RankTrace) -> tuple[list[tuple[str, str, Track]], Array]:
    """The threads, ordered and named as in a merged file, and each track's thread."""
    plan = plan_threads(trace.run.of_ranks([trace.rank]))
    named = {(each["name"], each["tid"]): each["args"].get("name") for each in plan.naming_events}
    processes: dict[int, str] = {}
    threads = []
    for thread in plan.threads:
        if title := named.get(("process_name", thread.tids[0])):
            title = title.partition(": ")[2]
            processes[thread.pid] = title + f" ({thread.pid})" * (title in processes.values())
        threads.append((processes[thread.pid], named["thread_name", thread.tids[0]], thread.track))
    numbers = {id(thread): number for number, thread in enumerate(plan.threads)}
    thread_of = [
        numbers.get(id(plan.of_track.get((id(source.outline.file), index))), 0)
        for source in trace.sources
        for index in range(len(source.outline.file.tracks))
    ]
    return threads, np.array(thread_of, np.int32)


def _main_first(processes: list[str], sizes: list[int], stepping: set[int]) -> list[int]:
    """Within each process: the threads that mark steps, then the busy ones, then the helpers."""
    order = []
    for _, group in groupby(range(len(processes)), processes.__getitem__):
        own = list(group)
        least = max(sizes[thread] for thread in own) * _HELPER_SHARE
        order += sorted(own, key=lambda thread: (thread not in stepping, sizes[thread] < least))
    return order


def _keys(trace: RankTrace, thread_of: Array) -> tuple[list[tuple[int, Kind]], Array]:
    """Numbers the lines that rows may be on: the thread and kind of each, and each row's number.
    Rows that are not drawn get the number after the last."""
    timed = trace.ts != ABSENT
    drawn = timed & (trace.role == np.uint8(Role.SLICE))
    thread, line = thread_of.take(trace.track), _lines(trace, thread_of, drawn)
    count = int(thread_of.max(initial=0)) + 1
    group = thread * np.int32(len(Kind))

    points = np.flatnonzero(_INSTANTS.take(trace.ph) & timed)
    group[points] += Kind.INSTANTS
    spans = np.flatnonzero(timed & (trace.role == np.uint8(Role.ASYNC_SLICE)))
    group[spans] += Kind.ASYNC
    for some in np.unique(group[spans]).tolist():
        own = spans[group[spans] == some]
        line[own] = stacked(trace.ts[own], trace.end(own))
    drawn[points] = drawn[spans] = True

    sizes = np.zeros(count * len(Kind), np.int32)
    np.maximum.at(sizes, group, line + np.int32(1))
    keys = [
        (index // len(Kind), Kind(index % len(Kind)))
        for index, size in enumerate(sizes.tolist())
        for _ in range(size)
    ]
    line += (np.cumsum(sizes, dtype=np.int32) - sizes).take(group)
    line[~drawn] = len(keys)
    return keys, line.astype(np.uint16) if len(keys) < 2**16 else line


def _lines(trace: RankTrace, thread_of: Array, slices: Array) -> Array:
    """Each slice's line within its thread: its depth, or one apart from those if it does not nest.
    Those apart go below, unless they are the most."""
    depth = _depths(trace.parent) if trace.run.kept else trace.column("depth")
    depth = (depth * slices).astype(np.int32, copy=False)
    apart = trace.dur < 0
    if any(track.lanes > 1 for track in trace.tracks):
        apart |= trace.column("lane") > 0
    if not len(moved := np.flatnonzero(apart & slices)):
        return depth
    counts = np.bincount(thread_of.take(trace.track[slices]))
    lowered = np.zeros(
        int(thread_of.max()) + 1, np.int32
    )  # by so many lines, a thread's nested slices
    height = int(depth.max(initial=0)) + 1
    thread = thread_of.take(trace.track[moved])
    for each in np.unique(thread).tolist():
        own = moved[thread == each]
        lines = stacked(trace.ts[own], trace.end(own))
        # Python's outermost frames may cross a step, and so leave all of it apart.
        if 2 * len(own) > counts[each]:
            lowered[each] = lines.max() + 1
        depth[own] = lines + (-lowered[each] or height)
    if lowered.any():
        depth += lowered.take(thread_of).take(trace.track) * slices
    return depth


def _depths(parent: Array) -> Array:
    """Each pass doubles the distance that a row has looked up."""
    depth, above = (parent >= 0).astype(np.int32), parent.copy()
    while len(rows := np.flatnonzero(above >= 0)):
        next_up = above[rows]
        depth[rows] += depth[next_up]
        above[rows] = above[next_up]
    return depth


def stacked(start: Array, end: Array) -> Array:
    """Gives spans the fewest lines on which none overlap. Nested ones get their depth.

    A span that raises the number of open ones to n takes the line of the one that last lowered it
    from n.
    """
    count, end = len(start), np.maximum(end, start + 1)
    opens = np.arange(2 * count) < count
    order = np.lexsort((np.concatenate((-end, -start)), opens, np.concatenate((start, end))))
    opens, span = opens[order], order % count
    height = np.cumsum(np.where(opens, 1, -1)) - opens
    by_height = np.argsort(height, kind="stable")
    opens, span, height = opens[by_height], span[by_height], height[by_height]
    follows = np.flatnonzero(opens & (np.diff(height, prepend=-1) == 0))
    earlier, line = np.full(count, -1, np.int32), np.zeros(count, np.int32)
    earlier[span[follows]] = span[follows - 1]
    line[span[opens]] = height[opens]
    lines: Array = line[nearest(earlier, (earlier < 0).view(np.uint8))]
    return lines
