"""What joins events: flows, launches and their kernels, and the step that each belongs to."""

import numpy as np

from tracemend.formats import kineto_names
from tracemend.formats.collectives import GRAPH_LAUNCH
from tracemend.model.calls import ADDED_CAT
from tracemend.model.completeness import Completeness, LossCause, combine_completeness
from tracemend.model.flags import HAS_ID, INLINE_FLOW, WIDE_ID
from tracemend.model.step_numbers import compute_step_stride, describe_repeated_steps
from tracemend.model.summary import Segment, StepRange
from tracemend.model.units import ABSENT, plural
from tracemend.scan.columns import Array
from tracemend.store.sweeps import number
from tracemend.store.timeline import Timeline

_ROUNDING_NS = 2


def link_events(timeline: Timeline, segment: Segment) -> None:
    _number_links(timeline, segment)
    _assign_steps(timeline, segment)


def _number_links(timeline: Timeline, segment: Segment) -> None:
    """Viewers match flows by id, category and name, and async events by id and category."""
    columns = timeline.rows
    if not len(rows := np.flatnonzero(columns.flags & HAS_ID != 0)):
        return
    ph, flags = columns.ph[rows], columns.flags[rows]
    starts, ends = ph == ord("s"), ph == ord("f")
    flow = starts | ends | (ph == ord("t"))
    scope = columns.cat[rows].astype(np.int64) << 32 | (columns.name[rows] + 1) * flow
    scope[flags & INLINE_FLOW != 0] = -1
    refs = number(columns.link[rows], scope)
    if np.bincount(refs[starts], minlength=1).max() > 1:
        refs = _apart(refs, columns.ts[rows], starts)
    timeline.derived.ref[rows] = refs
    segment.links = int(refs.max()) + 1

    if len(wide := rows[flags & WIDE_ID != 0]):
        count = plural(len(np.unique(timeline.derived.ref[wide])), "id")
        timeline.flag("wide-id", wide, f"{count} above 2^53, which a browser cannot tell apart")
    started, ended = np.zeros((2, segment.links), bool)
    started[refs[starts]] = ended[refs[ends]] = True
    recorded = ~timeline.events.in_cats(frozenset({ADDED_CAT}))[columns.cat[rows]]
    for dangling, lack in ((starts & ~ended[refs], "end"), (ends & ~started[refs], "start")):
        if len(found := rows[dangling & recorded]):
            message = f"flow {_shown_id(timeline, found[0])} has no {lack}"
            timeline.flag("dangling-flow", found, message, topic=lack)


def _apart(refs: Array, ts: Array, starts: Array) -> Array:
    """An id may be used again: each start but its first opens another flow."""
    order = np.lexsort((~starts, ts, refs))
    starts, opens = starts[order], np.diff(refs[order], prepend=-1) != 0
    earlier = np.cumsum(starts) - starts
    opens |= starts & (earlier > earlier[opens][np.cumsum(opens) - 1])
    refs[order] = np.cumsum(opens) - 1
    return refs


def _shown_id(timeline: Timeline, row: int) -> str:
    link = timeline.rows.link[row]
    return str(link) if link >= 0 else timeline.describe(row)


def _assign_steps(timeline: Timeline, segment: Segment) -> None:
    """A CPU event belongs to the step that it starts in, and GPU work to that of its launch."""
    columns, step = timeline.rows, timeline.derived.step
    gpu, launch = _launches(timeline, segment)
    timeline.launches.append((gpu, launch))
    named = kineto_names.steps_among(timeline.events.names)
    if not named.any():
        return
    marks = np.flatnonzero(named.take(columns.name))
    marks = marks[timeline.is_slice[marks] & (columns.ts[marks] != ABSENT)]
    mirror = timeline.events.in_cats(kineto_names.GPU_MIRROR_CATS)[columns.cat[marks]]
    mirrors, marks = marks[mirror], marks[~mirror]
    marks = marks[np.argsort(columns.ts[marks], kind="stable")]
    starts, dur = columns.ts[marks], columns.dur[marks]
    following = np.append(starts[1:], np.iinfo(np.int64).max)
    ends = np.where(dur < 0, following, np.minimum(starts + dur, following))
    # Steps and the gaps between them, in turn.
    numbers = np.full(2 * len(marks) + 1, -1, np.int32)
    recorded_numbers = np.array(_step_numbers(timeline, marks), np.int64)
    offsets = _compute_step_offsets(timeline, segment, marks, recorded_numbers)
    numbers[1::2] = recorded_numbers + offsets
    if len(marks):
        segment.steps = StepRange(*map(int, (numbers[1], numbers[-2], starts[0], starts[-1])))
    edges = np.column_stack((starts, ends)).ravel()
    numbers.take(np.searchsorted(edges, columns.ts, "right"), out=step, mode="clip")
    step[gpu] = step[launch]
    if len(gpu):
        _follow_kernels(timeline, gpu)
    mirror_offsets = np.append(0, offsets)[starts.searchsorted(columns.ts[mirrors], "right")]
    step[marks], step[mirrors] = numbers[1::2], _step_numbers(timeline, mirrors) + mirror_offsets


def _compute_step_offsets(
    timeline: Timeline, segment: Segment, marks: Array, recorded_numbers: Array
) -> Array:
    """Return the offset that makes the number of each of the sorted `marks` unique.

    A file that we wrote states `segment.step_offsets`. For any other, this sets them.
    """
    columns, base_ns = timeline.rows, segment.base_ns or 0
    starts = columns.ts[marks]
    if not segment.step_offsets:
        is_sequential = starts[1:] >= starts[:-1] + columns.dur[marks[:-1]].clip(0)
        is_sequential &= columns.track[marks[1:]] == columns.track[marks[:-1]]
        cycle_starts = starts[1:][is_sequential & (np.diff(recorded_numbers) <= 0)].tolist()
        if not cycle_starts:
            return np.zeros(len(marks), np.int64)
        first_step, last_step = int(recorded_numbers.min()), int(recorded_numbers.max())
        stride = compute_step_stride(first_step, last_step, len(cycle_starts) + 1)
        timeline.report.add(describe_repeated_steps(len(cycle_starts) + 1, stride), [])
        segment.step_offsets = [
            (base_ns + start, index * stride) for index, start in enumerate(cycle_starts, 1)
        ]
    times, offsets = np.array(sorted(segment.step_offsets), np.int64).T
    # Undoing a merged file's drift may move a time by a nanosecond.
    indexes = (times - base_ns - _ROUNDING_NS).searchsorted(starts, "right")
    step_offsets: Array = np.append(0, offsets)[indexes]
    return step_offsets


def _follow_kernels(timeline: Timeline, gpu: Array) -> None:
    """A label on a stream has the step of the first work that starts within it."""
    columns, step = timeline.rows, timeline.derived.step
    labels = np.flatnonzero(timeline.in_cats(kineto_names.GPU_MIRROR_CATS))
    for track in np.unique(columns.track[labels]).tolist():
        own, work = (rows[columns.track[rows] == track] for rows in (labels, gpu))
        if len(work):
            work = work[np.argsort(columns.ts[work], kind="stable")]
            first = work[columns.ts[work].searchsorted(columns.ts[own]).clip(0, len(work) - 1)]
            late = columns.ts[first] - columns.ts[own]
            within = (late >= 0) & (late <= columns.dur[own])
            step[own[within]] = step[first[within]]


def _step_numbers(timeline: Timeline, rows: Array) -> list[int]:
    names = timeline.events.names
    return [int(str(names[name]).partition("#")[2]) for name in timeline.rows.name[rows].tolist()]


def _launches(timeline: Timeline, segment: Segment) -> tuple[Array, Array]:
    """The GPU events whose launch is in the trace, and that launch."""
    columns = timeline.rows
    gpu = np.flatnonzero(timeline.on_gpu)
    if not len(gpu := gpu[columns.link[gpu] != ABSENT]):
        return gpu, gpu
    calls = np.flatnonzero(timeline.in_cats(kineto_names.LAUNCH_CATS) & (columns.link != ABSENT))
    links = columns.link[np.concatenate((calls, gpu))]
    call_ids, gpu_ids = np.split(number(links, np.zeros(len(links), np.int64)), [len(calls)])
    launch, ran = np.full(len(links), -1), np.zeros(len(links), bool)
    launch[call_ids], ran[gpu_ids] = calls, True
    idle = calls[~ran[call_ids]]
    if not timeline.layout.vetted:
        _check_graph_launches(timeline, segment, calls[ran[call_ids]], idle)
    launching = timeline.events.names.passes(kineto_names.KERNEL_LAUNCH.search, columns.name[idle])
    if len(idle := idle[launching]):
        message = f"the kernel of launch {columns.link[idle[0]]} is missing"
        timeline.flag("missing-kernel", idle, message)
    launch = launch[gpu_ids]
    return gpu[launch >= 0], launch[launch >= 0]


def _check_graph_launches(
    timeline: Timeline, segment: Segment, calls_with_work: Array, calls_without_work: Array
) -> None:
    """Record as data loss the graph launches that have no GPU work.

    Where other graph launches have theirs, those after the last recorded work were still queued.
    """
    columns, names = timeline.rows, timeline.events.names
    rows = calls_without_work[names.passes(GRAPH_LAUNCH.search, columns.name[calls_without_work])]
    if len(rows) and names.passes(GRAPH_LAUNCH.search, columns.name[calls_with_work]).any():
        rows = rows[columns.ts[rows] < columns.ts[calls_with_work].max()]
    if len(rows):
        message = f"the kernels of {timeline.describe(rows[0])} are not in the trace"
        timeline.flag("unrecorded-graph", rows, message)
        loss = Completeness((LossCause.UNRECORDED_GRAPHS,), intact="host")
        segment.completeness = combine_completeness([segment.completeness, loss])
