"""A rank's counter events as series: one for each process, name, id and key."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tracemend.export.pftrace.annotations import Annotator, Column
from tracemend.model.units import ABSENT, encodable
from tracemend.query.parts import text_of
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array
from tracemend.store.sweeps import number
from tracemend.viewer.timeline.levels import Samples


def counter_series(trace: RankTrace) -> Iterator[tuple[int, str, Samples]]:
    """For each, a track of its process, and its title."""
    chosen = np.flatnonzero(trace.ph == ord("C"))
    if not len(chosen := chosen[trace.ts[chosen] != ABSENT]):
        return
    known: dict[str, int] = {}
    parts, done = [], 0
    for count, places, keys, key, values in trace.read_args(chosen, _numbers):
        numbered = np.array([known.setdefault(each, len(known)) for each in keys], np.int64)
        parts.append((chosen[done + places], numbered[key], values))
        done += count
    rows, key, values = map(np.concatenate, zip(*parts, strict=True))
    pids = np.array([each.pid or 0 for each in trace.tracks])
    track, link = trace.track[rows], trace.link[rows]
    series = pids[track]
    for column in (trace.name[rows], link, key):
        series = number(series.astype(np.int64), column.astype(np.int64))
    order = np.lexsort((trace.ts[rows], series))
    titles = list(known)
    for some in np.split(order, np.flatnonzero(np.diff(series[order])) + 1) if len(order) else []:
        own, first = rows[some], some[0]
        label = f" {link[first]}" if link[first] >= 0 else ""
        title = f"{trace.names[trace.name[own[0]]] or ''}{label}: {titles[key[first]]}"
        yield int(track[first]), encodable(title), Samples(own, trace.ts[own], values[some])


def _numbers(args: Any, some: Array) -> tuple[int, Array, list[str], Array, Array]:
    """Of each number in these rows' args: its row's place among them, its key and its value."""
    text = text_of(args)
    reader = Annotator(len(some), len(text[1]))
    members = reader.members(some, Column(*text))
    members = members[np.isfinite(members["number"])]
    keys, key = reader.texts(members["key"])
    return len(some), some.searchsorted(members["row"]), keys, key, members["number"]
