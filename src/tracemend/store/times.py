"""Finds the times and durations that cannot be right, and takes them out of the timeline."""

import numpy as np

from tracemend.formats import kineto_names
from tracemend.model.flags import QUOTED_TIME, UNFINISHED
from tracemend.model.summary import Role, Segment, Status
from tracemend.model.units import ABSENT, DAY, MICROSECOND, SECOND, duration, plural
from tracemend.scan.columns import OUT_OF_RANGE, Array
from tracemend.store.sweeps import extent, in_whole_microseconds
from tracemend.store.timeline import Timeline

_LONGEST = 365 * DAY
_FARTHEST = 30 * DAY  # from the middle of the trace
_MIN_COVERED_COUNT = 5
_OUTLIER_FACTOR = 10
_LATEST = 3600 * SECOND  # after the CPU's last event: the GPU may lag, but never lead


def clean_times(timeline: Timeline, segment: Segment) -> None:
    rows, derived = timeline.rows, timeline.derived
    complete = timeline.phase("X")
    derived.role[:] = complete
    if len(strays := np.flatnonzero(rows.ph == 0)):
        derived.role[strays] = Role.IGNORED
        timeline.flag("not-an-event", strays, "an entry of the event list has no `ph`")
    marks = int(np.bitwise_or.reduce(rows.flags))
    if marks & QUOTED_TIME:
        quoted = np.flatnonzero(rows.flags & QUOTED_TIME)
        timeline.flag("string-time", quoted, f"{plural(len(quoted), 'timestamp')} in quotes")
    if marks & UNFINISHED:
        derived.status[:] = complete & (rows.flags & UNFINISHED != 0)

    timed = (rows.ph != ord("M")) & (rows.ph != 0)
    untimed = np.flatnonzero(~timed)
    rows.ts[untimed[np.abs(rows.ts[untimed]) >= OUT_OF_RANGE]] = ABSENT
    if timed.any():
        _clean_starts(timeline, segment, timed)
    _clean_durations(timeline, complete)
    if not timed.any():
        return
    segment.start_ns, last, _ = _extent(timeline, timed)
    if not timeline.layout.vetted:
        _clean_overruns(timeline, timed, last)
    segment.end_ns = max(last, _extent(timeline, timed & complete)[2])
    if segment.rounding_ns is None:
        whole = in_whole_microseconds(rows.ts, timed.view(np.uint8))
        segment.rounding_ns = MICROSECOND if whole else 2


def _extent(timeline: Timeline, chosen: Array) -> tuple[int, int, int]:
    return extent(timeline.rows.ts, timeline.rows.dur, chosen.view(np.uint8))


def _drop_starts(timeline: Timeline, rows: Array, code: str, why: str) -> None:
    message = f"{timeline.describe(rows[0])} {why}"
    timeline.flag(code, rows, message, "note" if timeline.layout.vetted else None)
    timeline.recorded_ts.append((rows, timeline.rows.ts[rows]))
    timeline.rows.ts[rows] = ABSENT
    timeline.derived.status[rows] = Status.NO_TIMESTAMP


def _drop_durations(timeline: Timeline, rows: Array, code: str, why: str) -> None:
    message = f"{timeline.describe(rows[0])} {why}"
    timeline.flag(code, rows, message, "note" if timeline.layout.vetted else None)
    recorded = timeline.rows.dur[rows]
    timeline.recorded_dur.append((rows, recorded))
    timeline.rows.dur[rows] = ABSENT
    unfinished = (recorded < 0) & (recorded != ABSENT) | (
        timeline.rows.flags[rows] & UNFINISHED > 0
    )
    timeline.derived.status[rows] = np.where(unfinished, Status.UNFINISHED, Status.NO_DURATION)


def _clean_starts(timeline: Timeline, segment: Segment, timed: Array) -> None:
    """Takes the rows that lose their start out of `timed`."""
    ts, judge = timeline.rows.ts, not timeline.layout.vetted
    is_kineto = judge and segment.producer == "kineto"
    sample = ts[:: len(ts) // 1000 + 1][timed[:: len(ts) // 1000 + 1]]
    sample = np.sort(sample[(sample != 0) & (sample > -OUT_OF_RANGE) & (sample < OUT_OF_RANGE)])
    first, last, _ = _extent(timeline, timed)
    if first <= 0 or last >= OUT_OF_RANGE:
        unusable = (ts <= -OUT_OF_RANGE) | (ts >= OUT_OF_RANGE)
        if is_kineto and len(sample) and sample[0] > _LATEST:
            unusable |= ts == 0  # how Kineto writes a time that the driver did not give
        if len(rows := np.flatnonzero(unusable & timed)):
            _drop_starts(timeline, rows, "no-timestamp", "has no timestamp")
            timed[rows] = False
            first, last, _ = _extent(timeline, timed)
    if not judge or not len(sample):
        return
    host = timeline.in_cats(kineto_names.HOST_CATS) & timed
    gpu_leads = is_kineto and _extent(timeline, host)[0] - first > SECOND
    if gpu_leads or last - first > _LATEST:
        _clean_outliers(timeline, timed, host & is_kineto, int(sample[len(sample) // 2]))


def _clean_outliers(timeline: Timeline, timed: Array, host: Array, middle: int) -> None:
    ts = timeline.rows.ts
    far = timed & ((ts < middle - _FARTHEST) | (ts > middle + _FARTHEST))
    if (host := host & ~far).any():
        middle, last, _ = _extent(timeline, host)
        span = last - middle
        astray = timed & ((ts < middle - max(span, SECOND)) | (ts > last + max(span, _LATEST)))
        if astray.any():
            astray &= timeline.on_gpu | timeline.phase("f") | (ts > last)
        gpu_astray = np.flatnonzero((astray | far) & timeline.on_gpu)
        if len(gpu_astray) > max(int(np.count_nonzero(timeline.on_gpu)) // 2, 2):
            apart = duration(abs(int(ts[gpu_astray[0]]) - middle))
            timeline.flag("gpu-clock", gpu_astray, f"GPU events lie {apart} from the CPU's")
        else:
            far |= astray
    if len(rows := np.flatnonzero(far)):
        apart = duration(abs(int(ts[rows[0]]) - middle))
        what = "its launch and the rest" if timeline.on_gpu[rows[0]] else "the rest"
        side = f"before {what}" if ts[rows[0]] < middle else "after the rest"
        _drop_starts(timeline, rows, "time-outlier", f"is an outlier: it starts {apart} {side}")
        timed[rows] = False


def _clean_durations(timeline: Timeline, complete: Array) -> None:
    dur = timeline.rows.dur
    if len(rows := np.flatnonzero(complete & (dur < 0))):
        why = "it has no duration" if dur[rows[0]] == ABSENT else "its duration is negative"
        _drop_durations(timeline, rows, "unfinished", f"is unfinished: {why}")
    if len(rows := np.flatnonzero(dur > _LONGEST)):
        why = f"has an impossible duration of over {duration(_LONGEST)}"
        _drop_durations(timeline, rows, "impossible-duration", why)


def _is_unusually_long(names: Array, durations: Array) -> Array:
    """Return for each kernel whether it takes `_OUTLIER_FACTOR` times the usual time.

    That is the lower median of its name, or for a name that occurs once, the longest time of any
    name that repeats.
    """
    order = np.lexsort((durations, names))
    _, first_indexes, counts = np.unique(names[order], return_index=True, return_counts=True)
    medians = durations[order][first_indexes + (counts - 1) // 2]
    medians[counts == 1] = medians[counts > 1].max(initial=0) or medians.max()
    is_long = np.empty(len(names), bool)
    is_long[order] = durations[order] > _OUTLIER_FACTOR * np.repeat(medians, counts)
    return is_long


def _clean_overruns(timeline: Timeline, timed: Array, window_end: int) -> None:
    """Drop the duration of GPU work that covers later work of its own stream.

    A stream runs its launches in order, and only neighbors overlap, by dependent launch. So work
    cannot cover `_MIN_COVERED_COUNT` later launches, nor cover one and outlast the recording. The
    kernels of one graph launch may run in parallel, so there the duration must be unusual too.
    """
    columns = timeline.rows
    if not len(rows := np.flatnonzero(timeline.on_gpu & timed & (columns.dur >= 0))):
        return
    rows = rows[np.lexsort((columns.ts[rows], columns.track[rows]))]
    starts, tracks, links = columns.ts[rows], columns.track[rows], columns.link[rows]
    ends = starts + columns.dur[rows]
    is_late = ends > window_end
    last_starts = np.full(int(tracks.max()) + 1, ABSENT)
    np.maximum.at(last_starts, tracks[~is_late], starts[~is_late])
    is_overrun = is_late & (last_starts[tracks] > starts)

    is_new_launch = np.append(True, (links[1:] != links[:-1]) | (links[1:] == ABSENT))
    next_launches = np.append(np.flatnonzero(is_new_launch)[1:], len(rows))
    probes = next_launches[np.cumsum(is_new_launch) - 1] + _MIN_COVERED_COUNT - 1
    has_probe = probes < len(rows)
    probes = probes.clip(max=len(rows) - 1)
    is_overrun |= has_probe & (tracks[probes] == tracks) & (ends[probes] < ends)
    probes = (np.arange(len(rows)) + _MIN_COVERED_COUNT).clip(max=len(rows) - 1)
    covers_own_launch = (tracks[probes] == tracks) & (ends[probes] < ends) & ~is_overrun
    covers_own_launch[-_MIN_COVERED_COUNT:] = False
    if covers_own_launch.any():
        is_overrun |= covers_own_launch & _is_unusually_long(columns.name[rows], ends - starts)
    if len(overruns := np.sort(rows[is_overrun])):
        length = duration(int(columns.dur[overruns[0]]))
        why = f"lasts {length}: it runs past its successors on the stream"
        _drop_durations(timeline, overruns, "overrun", why)
