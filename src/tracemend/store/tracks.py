"""A file's threads and streams, with the names and order that its metadata events give them."""

import zlib

import msgspec
import numpy as np

from tracemend.formats.layout import Layout, whole_number
from tracemend.model.summary import Track
from tracemend.model.units import encodable
from tracemend.scan.events import Events
from tracemend.store.sweeps import number

NAMING_EVENTS = {
    "process_name": "name",
    "process_labels": "labels",
    "process_sort_index": "sort_index",
    "thread_name": "name",
    "thread_sort_index": "sort_index",
}
"""The metadata events that tracks absorb, and the arg that each carries."""


def build_tracks(events: Events, layout: Layout) -> list[Track]:
    """Renumbers the track column: by segment, and with one track for all spellings of an id."""
    columns = events.columns
    keys: list[tuple[int, int, str | None]]  # track as scanned, segment, series
    if layout.segment_of is None and not layout.queued_pairs:
        keys, key_of = [(track, 0, None) for track in range(len(events.tracks))], columns.track
    else:
        split = columns.name if layout.segment_of is None else layout.segment_of
        key_of = number(columns.track.astype(np.int64), split.astype(np.int64))
        rows = np.unique(key_of, return_index=True)[1]
        pairs = zip(columns.track[rows].tolist(), split[rows].tolist(), strict=True)
        keys = [(t, 0, events.names[n]) if layout.queued_pairs else (t, n, None) for t, n in pairs]
    numbers: dict[tuple[object, ...], int] = {}
    tracks: list[Track] = []
    renumbered = []
    for scanned, segment, series in keys:
        if layout.tracks:
            track = msgspec.structs.replace(layout.tracks[scanned], lanes=0)
        else:
            (pid, pid_label), (tid, tid_label) = map(_identity, events.tracks[scanned])
            track = Track(segment, pid, tid, pid_label, tid_label, series)
        key = msgspec.structs.astuple(track)
        if key not in numbers:
            numbers[key] = len(tracks)
            tracks.append(track)
        renumbered.append(numbers[key])
    if key_of is not columns.track or len(tracks) != len(keys):
        columns.track = np.array(renumbered, np.int32)[key_of]
    if not layout.tracks:
        _name(tracks, events, layout)
    return tracks


def _identity(spelling: str | None) -> tuple[int | None, str | None]:
    if spelling is None:
        return None, None
    value = whole_number(spelling.removesuffix(".0"), -(2**32), 2**63 - 1)
    if value is not None:
        return value, None
    text = spelling.encode()
    return -(2**32) - 1 - (zlib.crc32(text) << 16 | zlib.crc32(text[::-1]) >> 16), spelling


def _name(tracks: list[Track], events: Events, layout: Layout) -> None:
    stated: dict[tuple[object, ...], object] = {}
    for row, kind, args in events.metadata(*NAMING_EVENTS):
        track = tracks[events.columns.track[row]]
        tid = track.tid if kind.startswith("thread") else None
        if NAMING_EVENTS[kind] in args:
            stated[kind, track.segment, track.pid, tid] = args[NAMING_EVENTS[kind]]
    for track in tracks:
        process, thread = (track.segment, track.pid, None), (track.segment, track.pid, track.tid)
        # Composer overwrites the pids of torch's events, so their process names are all in one.
        if not layout.segments[track.segment].embedded:
            name = stated.get(("process_name", *process), track.pid_label)
            track.process = _text(name, stated.get(("process_labels", *process)))
            track.process_order = _order(stated.get(("process_sort_index", *process)))
        track.thread = _text(stated.get(("thread_name", *thread), track.tid_label), track.series)
        track.thread_order = _order(stated.get(("thread_sort_index", *thread)))


def _text(*parts: object) -> str | None:
    return encodable(" ".join(str(part).strip() for part in parts if part is not None)) or None


def _order(value: object) -> int:
    return whole_number(value, -(2**62), 2**62) or 0
