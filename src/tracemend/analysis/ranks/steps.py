"""The steps in which ranks can be compared."""

from typing import NamedTuple

import numpy as np

from tracemend.analysis.clock_steps import overlaps_clock_step
from tracemend.analysis.compute.activity import stretch_starts
from tracemend.analysis.compute.periods import periods, real_steps
from tracemend.query.selection import NO_STEP
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array


class Steps(NamedTuple):
    """An entry per whole step, by number. Each starts where the one before it ends. A trace
    without steps has one, numbered NO_STEP."""

    number: Array
    start: Array
    end: Array


def whole_steps(trace: RankTrace) -> Steps:
    """Get them through `trace.once`."""
    times = trace.once(periods)
    if not len(trace.marks):
        numbers = np.full(min(len(times.starts), 1), NO_STEP)
        return Steps(numbers, np.sort(times.starts)[:1], np.sort(times.ends)[-1:])
    chosen = np.flatnonzero(times.whole & trace.once(real_steps) & (times.ends > times.starts))
    chosen = chosen[~overlaps_clock_step(trace, times.starts[chosen], times.ends[chosen])]
    numbers, firsts = np.unique(trace.step[trace.marks[chosen]], return_index=True)
    starts = np.where(trace.once(stretch_starts), times.starts, np.roll(times.ends, 1))
    return Steps(numbers, starts[chosen[firsts]], times.ends[chosen[firsts]])
