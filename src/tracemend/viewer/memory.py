"""The memory view's requests. A `source` is a rank's trace, as `rank3`, or a dump, as `dump0`. A
`device` is a place in its list of devices, and an `event` a place in that device's series."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracemend.model.errors import TracemendError
from tracemend.model.units import shortened
from tracemend.query.recent import Recent
from tracemend.scan.columns import Array
from tracemend.viewer.viewed import Params, Route, Viewed
lazy from tracemend.analysis.answer import Row
lazy from tracemend.analysis.gaps import Need, lack
lazy from tracemend.analysis.memory.dumped import MemoryDump, memory_dumps
lazy from tracemend.analysis.memory.recorded import series_of
lazy from tracemend.analysis.memory.series import Series

_MOST_COLUMNS = 8000
_MOST_HOLDERS = 200
_HELD_SOURCES = 2

# What a standalone page has room for, over all its devices.
_SAVED_SOURCES = 16
_SAVED_COLUMNS = 24_000
_SAVED_MOMENTS = 400
_SAVED_SWEEPS = 30_000_000  # each moment goes through the events before it


class Source(NamedTuple):
    """Its times count from `origin`. `timed` says whether that is the timeline's."""

    devices: list[Series]
    origin: int
    timed: bool
    steps: list[tuple[int, int, int]]
    lacks: str | None


def _dumps(viewed: Viewed) -> dict[str, MemoryDump]:
    return {f"dump{place}": dump for place, dump in enumerate(memory_dumps(viewed.run))}


def _held(_: Viewed) -> Recent:
    return Recent(_HELD_SOURCES)


def _series_of(viewed: Viewed, name: str, read: Callable[[], list[Series]]) -> list[Series]:
    return viewed.once(_held).get(name, 1, read)


def _source(viewed: Viewed, name: str) -> Source:
    if dump := viewed.once(_dumps).get(name):
        found = _series_of(viewed, name, dump.series)
        first = min((int(each.ts[0]) for each in found if len(each.ts)), default=0)
        last = max((int(each.ts[-1]) for each in found if len(each.ts)), default=0)
        overlaps = first <= viewed.origin + viewed.duration and last >= viewed.origin
        timed = dump.rank in viewed.ranks and overlaps
        return Source(found, viewed.origin if timed else first, timed, [], None)
    if not name.startswith("rank"):
        raise TracemendError(f"this run has no memory source {shortened(name)!r}.")
    trace = viewed.trace(Params(rank=name.removeprefix("rank")).integer("rank"))
    marks = trace.marks
    steps = trace.step[marks], trace.ts[marks] - viewed.origin, trace.end(marks) - viewed.origin
    listed = list(zip(*(each.tolist() for each in steps), strict=True))
    # Not through `trace.once`: a series refers to its trace, which could then never be let go.
    found = _series_of(viewed, name, lambda: series_of(trace))
    return Source(found, viewed.origin, True, listed, lack(trace, Need.MEMORY))


def prepare(viewed: Viewed, _: Params) -> None:
    """Reads what the view opens on, unless that may push out a rank that the timeline shows."""
    if viewed.ranks and viewed.fits and not viewed.once(_dumps):
        _source(viewed, f"rank{min(viewed.ranks)}")


def _series(viewed: Viewed, params: Params) -> tuple[Series, int]:
    source, device = _source(viewed, params["source"]), params.integer("device")
    if not 0 <= device < len(source.devices) or source.devices[device].allocated is None:
        raise TracemendError(f"{params['source']} has no totals of a device {device}.")
    return source.devices[device], source.origin


def source_of(viewed: Viewed, row: Row) -> str:
    """For a row of one of the report's memory tables."""
    dumps = (name for name, dump in viewed.once(_dumps).items() if dump.file.path == row["file"])
    return next(dumps) if row["file"] else f"rank{row['rank']}"


def sources(viewed: Viewed, _: Params) -> list[dict[str, object]]:
    """Dumps first, since only they are sure to be about memory."""
    found: list[dict[str, object]] = [
        {"source": name, "rank": dump.rank, "file": Path(dump.file.path).name}
        for name, dump in viewed.once(_dumps).items()
    ]
    return found + [{"source": f"rank{rank}", "rank": rank, "file": None} for rank in viewed.ranks]


def devices(viewed: Viewed, params: Params) -> object:
    source = _source(viewed, params["source"])
    return {
        "devices": [_described(each, source.origin) for each in source.devices],
        "timed": source.timed,
        "steps": source.steps,
        "lacks": source.lacks,
    }


def _described(series: Series, origin: int) -> object:
    """Without a `peak` there is nothing to draw."""
    peak = None
    if series.allocated is not None and len(series.ts):
        peak = _points(series, np.array([series.allocated.argmax()]), origin)[0]
    failures = [
        each._asdict() | {"ts": each.ts - origin, "event": series.index_at(each.ts)}
        for each in series.failures
    ]
    return {
        "name": series.device,
        "events": len(series.ts),
        "span": [int(series.ts[at]) - origin for at in (0, -1) if len(series.ts)],
        "peak": peak,
        "reserved": None if series.reserved is None else int(series.reserved.max(initial=0)),
        "capacity": series.capacity,
        "has_history": series.has_history,
        "failures": failures,
        "failure_count": series.failure_count,
    }


def _points(series: Series, events: Array, origin: int) -> list[tuple[int | None, ...]]:
    """Each is an event, its time, what is allocated and reserved after it, and its stretch."""
    levels = (
        [None] * len(events) if each is None else each[events].tolist()
        for each in (series.allocated, series.reserved, series.stretch)
    )
    return list(zip(events.tolist(), (series.ts[events] - origin).tolist(), *levels, strict=True))


def _telling(series: Series, start: int, end: int, columns: int) -> Array:
    """The events that draw a range as all would: each column's first, last, highest and lowest,
    and the neighbours on both sides."""
    first = max(int(series.ts.searchsorted(start)) - 1, 0)
    stop = min(int(series.ts.searchsorted(end, "right")) + 1, len(series.ts))
    if stop - first <= 4 * columns:
        return np.arange(first, stop)
    edges = start + np.linspace(0, end - start, columns + 1).astype(np.int64)
    cuts = np.unique([first, *series.ts.searchsorted(edges), stop]).tolist()
    levels = [each for each in (series.allocated, series.reserved) if each is not None]
    events: list[int | np.intp] = []
    for left, right in pairwise(cuts):
        events += left, right - 1, left + levels[0][left:right].argmin()
        events += (left + each[left:right].argmax() for each in levels)
    return np.unique(events)


def window(viewed: Viewed, params: Params) -> object:
    series, origin = _series(viewed, params)
    start, end, columns = (params.integer(key) for key in ("start", "end", "columns"))
    if end < start or not 0 < columns <= _MOST_COLUMNS:
        raise TracemendError(f"give a start before the end, and up to {_MOST_COLUMNS:,} columns.")
    return _points(series, _telling(series, origin + start, origin + end, columns), origin)


def live(viewed: Viewed, params: Params) -> object:
    series, origin = _series(viewed, params)
    if not 0 <= (event := params.integer("event")) < len(series.ts):
        raise TracemendError(f"{series.device} has no memory event {event}.")
    return _moment(series, event, origin)


def _moment(series: Series, event: int, origin: int) -> object:
    """By each kind of owner, the largest holders, and the count and bytes of the others."""
    holders = {}
    for kind in series.ledger.kinds if series.ledger else ():
        found = series.live(event, kind)
        rest = found[_MOST_HOLDERS:]
        holders[kind] = found[:_MOST_HOLDERS], len(rest), sum(each.bytes for each in rest)
    return {"point": _points(series, np.array([event]), origin)[0], "holders": holders}


def embedded(viewed: Viewed) -> dict[str, object]:
    """The sources that ran out of memory or have the highest peaks. Each device's whole range is
    saved with its peaks, and what is live at its peak, its failures and other high points."""
    usage = sorted(
        viewed.report()["memory"], key=lambda row: (not row["failures"], -(row["peak_bytes"] or 0))
    )
    names = [source_of(viewed, row) for row in usage]
    kept = list(dict.fromkeys(names))[:_SAVED_SOURCES]
    device_count = sum(name in kept for name in names)
    listed = [each for each in sources(viewed, Params()) if each["source"] in kept]
    answers: dict[str, object] = {
        "memory/sources": listed,
        "memory/left_out": len(set(names)) - len(kept),
    }
    for name in kept:
        answers[f"memory/devices?source={name}"] = devices(viewed, Params(source=name))
        source = _source(viewed, name)
        for place, series in enumerate(source.devices):
            saved = _saved(series, source.origin, device_count)
            answers[f"memory/saved?device={place}&source={name}"] = saved
    return answers


def _saved(series: Series, origin: int, sharers: int) -> object:
    if series.allocated is None or not len(series.ts):
        return None
    drawn = _telling(series, int(series.ts[0]), int(series.ts[-1]), _SAVED_COLUMNS // sharers)
    count = max(min(_SAVED_MOMENTS, _SAVED_SWEEPS // len(series.ts)) // sharers, 1)
    runs = np.array_split(np.arange(len(series.ts)), min(count, len(series.ts)))
    moments = {int(run[series.allocated[run].argmax()]) for run in runs}
    moments |= {series.index_at(each.ts) for each in series.failures} - {-1}
    return {
        "points": _points(series, drawn, origin),
        "moments": [_moment(series, event, origin) for event in sorted(moments)],
    }


ROUTES: dict[str, Route] = {
    "memory/prepare": prepare,
    "memory/sources": sources,
    "memory/devices": devices,
    "memory/window": window,
    "memory/live": live,
}
