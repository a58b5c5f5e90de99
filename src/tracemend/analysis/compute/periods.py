"""The stretch of time that each step takes, on the host and the devices together."""

from typing import NamedTuple

import numpy as np

from tracemend.analysis.clock_steps import overlaps_clock_step
from tracemend.analysis.compute.activity import stretch_starts, work_stretches
from tracemend.analysis.compute.tally import reduce
from tracemend.analysis.device import device_work, operator_rows
from tracemend.model.summary import Status
from tracemend.query.selection import STUB_FRACTION
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array


class Periods(NamedTuple):
    """One for each step, or one for each file of a trace without steps. `whole` is false where a
    selection cut into it, and verdicts rest on those that are `typical`. Where `bared`, a selection
    may have dropped GPU work of earlier steps that ran during those."""

    starts: Array
    ends: Array
    whole: Array
    typical: Array
    bared: bool = False


def real_steps(trace: RankTrace) -> Array:
    """For each step, whether it is more than the stub that stopping the profiler leaves."""
    marks = trace.marks
    real: Array = trace.status[marks] == Status.OK
    if len(marks) > 1:
        last = np.roll(trace.once(stretch_starts), -1)
        lengths = trace.dur[marks]
        least = float(np.median(lengths)) * STUB_FRACTION
        real &= ~last | (lengths > least)
    return real


def uncut(trace: RankTrace, ends: Array) -> Array:
    """For each step, whether all choices of time hold it from its mark's start to this end."""
    whole = np.ones(len(ends), bool)
    for start, end in (stamp.between_ns for stamp in trace.stamps if stamp.between_ns):
        whole &= (trace.ts[trace.marks] >= start) & (ends <= end)
    return whole


def periods(trace: RankTrace) -> Periods:
    """Get them through `trace.once`."""
    if not len(trace.marks):
        return _without_steps(trace)
    starts, ends = _with_device_work(trace)
    whole = uncut(trace, ends)
    narrowed = any(stamp.steps or stamp.between_ns for stamp in trace.stamps)
    # A first step has the profiler's start in it, and lacks the GPU work that it overlapped.
    typical = whole & trace.once(real_steps) & ~overlaps_clock_step(trace, starts, ends)
    later = typical & ~trace.once(stretch_starts)
    if later.any():
        return Periods(starts, ends, whole, later)
    return Periods(starts, ends, whole, typical, narrowed and len(trace.once(device_work).rows) > 0)


def _with_device_work(trace: RankTrace) -> tuple[Array, Array]:
    """A step lasts until its GPU work is done, and the next cannot start before that."""
    work, marks = trace.once(device_work), trace.marks
    starts, ends = trace.ts[marks], trace.end(marks)
    launched = trace.ts[work.launch]
    step = starts.searchsorted(launched, "right") - 1
    own = (work.launch >= 0) & (step >= 0) & (launched < ends[step])
    np.maximum.at(ends, step[own], trace.end(work.rows[own]))
    if own.any() and not own.all():
        # Work from before the recording holds up the first step of its stretch.
        stretch = trace.once(work_stretches)
        count = int(stretch.max()) + 1
        begins = reduce("min_", stretch[own], trace.ts[work.rows[own]], count)
        first = reduce("min_", stretch[own], step[own], count)
        # By rounding or dependent launch, it may end after the step's first work has begun.
        finished = np.minimum(trace.end(work.rows), begins[stretch])
        earlier = ~own & (trace.ts[work.rows] < begins[stretch])
        held = first[stretch][earlier]
        np.maximum.at(starts, held, finished[earlier])
    np.maximum(ends, starts, out=ends)
    np.maximum.accumulate(ends, out=ends)
    starts[1:] = np.maximum(starts[1:], ends[:-1])
    return starts, ends


def _without_steps(trace: RankTrace) -> Periods:
    rows = np.append(trace.once(operator_rows), trace.once(device_work).rows)
    source = trace.source_of(rows)
    used = np.bincount(source) > 0
    starts = reduce("min_", source, trace.ts[rows], len(used))[used]
    ends = reduce("max_", source, trace.end(rows), len(used))[used]
    everywhere = np.ones(len(starts), bool)
    return Periods(starts, ends, everywhere, ~overlaps_clock_step(trace, starts, ends))
