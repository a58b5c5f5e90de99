"""A rank's own time: its steps, without the time in which it only waits for other ranks.

Steps are equally long on all ranks, because the quick ones wait. Own time tells them apart, through
any number of sub-groups, and it depends on no clock but the rank's own.
"""

import numpy as np

from tracemend.analysis.compute.periods import real_steps
from tracemend.analysis.compute.spans import Spans
from tracemend.analysis.device import computing, device_work
from tracemend.analysis.gaps import Need, lack
from tracemend.analysis.ranks.host import collective_waits, main_tracks
from tracemend.formats import kineto_names, operator_names
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array


def standing_still(trace: RankTrace) -> Spans:
    """The CPU's waits for gloo, and the recorder's pauses, which are nobody's fault."""
    waits = trace.once(collective_waits)
    pauses = trace.slices(names=trace.names.starting(operator_names.PAUSE_PREFIX))
    return Spans.covering(waits.start, waits.end) | Spans.of(trace, pauses)


def busy_and_blocked(trace: RankTrace, start: Array, end: Array) -> tuple[Array, Array]:
    """In each period: how long a device works, and how long nothing but communication goes on."""
    busy = Spans.of(trace, computing(trace)).within(start, end)
    everything = Spans.of(trace, trace.once(device_work).rows) | trace.once(standing_still)
    return busy, everything.within(start, end) - busy


def issuing_time(trace: RankTrace) -> int:
    """The least that the CPU needs for a median step. Any runtime call may be a wait, since a
    launch blocks on a full queue. No step gets shorter than this, however quick the others are."""
    calls = trace.slices(kineto_names.LAUNCH_CATS)
    calls = calls[np.isin(trace.track[calls], trace.once(main_tracks))]
    if not len(calls) or not len(trace.marks) or lack(trace, Need.OPERATORS | Need.LAUNCHES):
        return 0
    marks = trace.marks[trace.once(real_steps)]
    if not len(marks):
        return 0
    still = Spans.of(trace, calls) | trace.once(standing_still)
    return int(np.median(trace.dur[marks] - still.within(trace.ts[marks], trace.end(marks))))
