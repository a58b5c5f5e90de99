"""Works out what a file's events mean, segment by segment. Every command sees this one reading."""

import zlib
from typing import Any

import numpy as np

from tracemend.formats import execution_trace, kineto, kineto_names
from tracemend.formats.layout import Layout, whole_number
from tracemend.model.findings import finding
from tracemend.model.summary import Role, Segment
from tracemend.model.units import plural, shortened
from tracemend.model.work import Work
from tracemend.scan.columns import Array
from tracemend.scan.document import Document
from tracemend.scan.events import Events
from tracemend.store.links import link_events
from tracemend.store.nesting import nest
from tracemend.store.pairs import pair_events
from tracemend.store.sweeps import count_lanes
from tracemend.store.timeline import Derived, Report, Timeline
from tracemend.store.times import clean_times
from tracemend.store.tracks import NAMING_EVENTS, build_tracks

_CONCURRENT_FROM = 9  # compute capability from which a kernel may start before the last has ended
_FIRST_ROWS = 4096
_PREFIXES = np.array(
    [*range(1, 32), *(n << shift for shift in range(1, 36) for n in range(16, 32))]
)


def interpret(
    document: Document, events: Events, layout: Layout, report: Report, work: Work
) -> Timeline:
    columns = events.columns
    tracks = build_tracks(events, layout)
    whole = Timeline(events, layout, tracks, report, columns, Derived.blank(len(columns)))
    if document.nodes:
        _count(whole, layout.segments[0])
        _check_nodes(whole, document)
    elif layout.segment_of is None:
        _interpret_segment(whole, layout.segments[0], document.metadata, work)
    else:
        order = np.argsort(layout.segment_of, kind="stable")
        counts = np.bincount(layout.segment_of, minlength=len(layout.segments))
        for segment, rows in zip(layout.segments, np.split(order, counts.cumsum()), strict=False):
            derived = Derived.blank(len(rows))
            part = Timeline(events, layout, tracks, report, columns.take(rows), derived)
            _interpret_segment(part, segment, document.metadata, work)
            _put(whole, rows, part)
    if document.items.bare_ends:
        whole.ends.clear()
    _count_lanes(whole)
    if not document.nodes:
        _check_ids(whole)
        _check_gpu(whole, document)
    return whole


def _interpret_segment(
    timeline: Timeline, segment: Segment, metadata: dict[str, Any], work: Work
) -> None:
    if not len(timeline.rows):
        return
    _count(timeline, segment)
    segment.pid = _main_pid(timeline)
    clean_times(timeline, segment)
    pair_events(timeline, segment)
    majors = [whole_number(device.get("computeMajor")) or 0 for device in kineto.devices(metadata)]
    concurrent = max(majors, default=_CONCURRENT_FROM) >= _CONCURRENT_FROM
    work.both(
        lambda: nest(timeline, segment, concurrent),
        lambda: link_events(timeline, segment),
    )


def _main_pid(timeline: Timeline) -> int | None:
    """Kineto writes the CPU's events first."""
    on_host = timeline.events.in_cats(kineto_names.HOST_CATS)[timeline.rows.cat[:_FIRST_ROWS]]
    return timeline.tracks[timeline.rows.track[on_host.argmax()]].pid if on_host.any() else None


def _put(whole: Timeline, rows: Array, part: Timeline) -> None:
    whole.rows.ts[rows], whole.rows.dur[rows] = part.rows.ts, part.rows.dur
    whole.derived.put(rows, part.derived)
    whole.recorded_ts += [(rows[changed], values) for changed, values in part.recorded_ts]
    whole.recorded_dur += [(rows[changed], values) for changed, values in part.recorded_dur]
    whole.ends += [(rows[begins], rows[ends]) for begins, ends in part.ends]
    whole.launches += [(rows[gpu], rows[launch]) for gpu, launch in part.launches]


def _count(timeline: Timeline, segment: Segment) -> None:
    """Checksums of growing prefixes let a run recognise a copy of a file, even a cut one."""
    rows = timeline.rows
    segment.events = len(rows)
    if not len(rows):
        return
    ends = np.append(_PREFIXES[: np.searchsorted(_PREFIXES, len(rows))], len(rows))
    starts = np.append(0, ends[:-1])
    sums = np.zeros(len(ends), np.int64)
    for column in (rows.ts, rows.dur, rows.link):
        sums = sums * 1_000_003 + np.add.reduceat(column, starts)
    names, tracks = timeline.events.names, timeline.tracks
    lasts = zip(rows.name[ends - 1].tolist(), rows.track[ends - 1].tolist(), strict=True)
    checksum = 0
    for end, total, (name, track) in zip(ends.tolist(), sums.tolist(), lasts, strict=True):
        last = names[name], tracks[track].pid, tracks[track].tid
        checksum = segment.checksums[end] = zlib.crc32(ascii((total, last)).encode(), checksum)


def _count_lanes(timeline: Timeline) -> None:
    rows, derived = timeline.rows, timeline.derived
    drawn = derived.role < int(Role.END)
    drawn[[row for row, _ in timeline.events.metadata_rows(*NAMING_EVENTS)]] = False
    drawn |= timeline.phase("e")
    lanes = count_lanes(rows.track, derived.lane, drawn.view(np.uint8), len(timeline.tracks))
    for track, count in zip(timeline.tracks, lanes.tolist(), strict=True):
        track.lanes = count


def _check_ids(timeline: Timeline) -> None:
    wide = np.array([max(track.pid or 0, track.tid or 0) >> 32 > 0 for track in timeline.tracks])
    if wide.any() and not timeline.layout.vetted:
        rows = np.flatnonzero(wide[timeline.rows.track])
        rows = np.sort(rows[np.unique(timeline.rows.track[rows], return_index=True)[1]])
        message = f"{plural(len(rows), 'thread')} with an id above 2^32, which Perfetto folds"
        timeline.flag("wide-tid", rows, message)


def _check_gpu(timeline: Timeline, document: Document) -> None:
    events, metadata = timeline.events, document.metadata
    device_work = events.in_cats(kineto_names.GPU_CATS | kineto_names.OTHER_DEVICE_CATS)
    if not kineto.devices(metadata) or device_work.any():
        return
    if not len(timeline.rows) or not document.items.closed:
        return  # the finding about the cut says so
    logged = kineto.logged_problems(metadata)
    expected = logged or events.in_cats(kineto_names.LAUNCH_CATS).any()
    message = "a GPU is listed, but GPU activity was not recorded"
    message += f'. The profiler logged: "{shortened(logged[0], 300)}"' if logged else ""
    timeline.report.add(finding("no-gpu-events", message, 1, None if expected else "note"), [])


def _check_nodes(timeline: Timeline, document: Document) -> None:
    tree, columns = execution_trace.inspect(timeline.events), timeline.rows
    if len(tree.repeats):
        message = f"node id {columns.ts[tree.repeats[0]]} is used more than once"
        timeline.flag("duplicate-node", tree.repeats, message)
    if len(tree.orphans):
        node, parent = columns.ts[tree.orphans[0]], columns.link[tree.orphans[0]]
        message = f"node {node} has the parent {parent}, which is not in the file"
        timeline.flag("missing-parent", tree.orphans, message)
    if execution_trace.is_mixed(document.metadata):
        message = "its nodes were salvaged from two ranks, and may describe a job that never ran"
        timeline.report.add(finding("mixed-ranks", message), [])
