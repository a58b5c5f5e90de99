"""Our own merged files. Their top-level `tracemend` member says what each thread was."""

from typing import Any

import msgspec
import numpy as np

from tracemend.formats.layout import Layout, whole_number
from tracemend.model.calls import Group
from tracemend.model.clock import Clock, drift
from tracemend.model.findings import Finding, finding
from tracemend.model.stamp import Piece, Stamp
from tracemend.model.summary import Marker, Segment, StepOffsets, Track
from tracemend.model.units import ABSENT
from tracemend.scan.columns import Array, Columns
from tracemend.scan.events import Events

KEY = "tracemend"
VERSION = 1


class Origin(msgspec.Struct, omit_defaults=True):
    """Events that were one segment, or successive windows of one."""

    rank: int
    producer: str
    framework: bool
    world_size: int | None
    rounding_ns: int | None
    marker: Marker | None
    groups: list[Group]
    step_offsets: StepOffsets = []
    first_operator_id: int | None = None


class Thread(msgspec.Struct):
    """A track, and the tids of its lanes in this file. Its `segment` indexes `origins`."""

    pid: int
    tids: list[int]
    track: Track


class SourceFile(msgspec.Struct):
    name: str
    metadata: Any


class Manifest(msgspec.Struct, omit_defaults=True):
    version: int
    ranks: list[Clock]
    origins: list[Origin]
    threads: list[Thread]
    files: list[SourceFile]
    selections: list[Stamp] = []
    piece: Piece | None = None
    damaged: dict[int, Any] = {}  # see loss_marker.py


def layout(metadata: dict[str, Any], events: Events) -> Layout | None:
    """A file that another tool has since changed no longer fits its manifest, and is generic."""
    try:
        manifest = msgspec.convert(metadata.get(KEY), Manifest, str_keys=True, strict=False)
        clocks = {clock.rank: clock for clock in manifest.ranks}
        known = {(t.pid, tid): t.track for t in manifest.threads for tid in t.tids}
        tracks = [known[_id(pid), _id(tid)] for pid, tid in events.tracks]
        base = whole_number(metadata.get("baseTimeNanoseconds"), -(2**62), 2**62)
        segments = [_segment(origin, clocks[origin.rank], base) for origin in manifest.origins]
    except msgspec.ValidationError, KeyError, UnicodeError:
        return None
    if not all(0 <= track.segment < len(segments) for track in tracks):
        return None
    if not all(_is_sane(clock) for clock in clocks.values()):
        return None
    segment_of = np.array([track.segment for track in tracks], np.int32)[events.columns.track]
    _undo_drift(events.columns, segments, segment_of)
    return Layout("tracemend", segments, segment_of, tracks, vetted=True)


def lost_ranks(metadata: dict[str, Any], read_as: Layout) -> Finding | None:
    if read_as.format == KEY or not isinstance(ours := metadata.get(KEY), dict):
        return None
    message = "it was changed after Tracemend wrote it, so all its ranks are read as one"
    found = finding("no-rank", message, 1, "warning")
    found.remedy = "Give the file as it was written, or the traces that it was made from."
    return found if "origins" in ours else None


def _id(spelling: str | None) -> int:
    if (number := whole_number(spelling, -(2**63), 2**63)) is None:
        raise KeyError(spelling)
    return number


def _is_sane(clock: Clock) -> bool:
    return abs(clock.rate) < 0.01 and max(abs(clock.offset_ns), abs(clock.anchor_ns)) < 2**62


def _undo_drift(columns: Columns, segments: list[Segment], segment_of: Array) -> None:
    """Gives back the recorded times. Where drift put two nanoseconds into one, it is the later."""
    lines = [
        (each.clock.anchor_ns - (each.base_ns or 0), each.clock.rate)
        if each.clock and each.clock.rate
        else (0, 0.0)
        for each in segments
    ]
    if not any(rate for _, rate in lines):
        return
    anchor, rate = (np.array(each)[segment_of] for each in zip(*lines, strict=True))
    timed = columns.ts != ABSENT
    lasting = timed & (columns.dur != ABSENT)

    def added(drifted: Array) -> Array:
        elapsed = np.floor(drifted / (1 + rate)).astype(np.int64) + 2
        for _ in range(3):
            elapsed -= elapsed + drift(elapsed, rate).astype(np.int64) > drifted
        difference: Array = drifted - elapsed
        return difference

    start = np.where(timed, columns.ts - anchor, 0)
    at_start, at_end = added(start), added(start + columns.dur * lasting)
    columns.ts -= at_start
    columns.dur -= at_end - at_start


def _segment(origin: Origin, clock: Clock, base: int | None) -> Segment:
    return Segment(
        origin.producer,
        "framework" if origin.framework else "events",
        origin.rank,
        clock.host,
        origin.world_size,
        base_ns=(base or 0) - clock.offset_ns,
        marker=origin.marker,
        merged=True,
        clock=clock,
        rounding_ns=origin.rounding_ns,
        groups=origin.groups,
        step_offsets=origin.step_offsets,
        first_operator_id=origin.first_operator_id,
    )
