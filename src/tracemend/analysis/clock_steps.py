"""Keeps a step of a rank's clock from being read as time that the rank spent."""

import numpy as np

from tracemend.model.clock import ClockStep
from tracemend.model.units import MILLISECOND, duration
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array

MIN_RELEVANT_STEP_NS = MILLISECOND // 2
"""No verdict rests on less."""

_MAX_TOLERATED_FRACTION = 0.01  # of the recorded time


def find_clock_step_reason(trace: RankTrace) -> str | None:
    """Return why the rank's sums of time are unreliable, or None if steps of its clock change its
    recorded time by at most 1%."""
    if not (steps := _get_steps_within_windows(trace)):
        return None
    stepped_ns = sum(abs(step.size_ns) for step in steps)
    recorded_ns = sum(member.span[1] - member.span[0] for member in trace.members if member.span)
    if stepped_ns <= _MAX_TOLERATED_FRACTION * recorded_ns:
        return None
    return f"a clock steps by {duration(stepped_ns)} during the recording"


def overlaps_clock_step(trace: RankTrace, starts: Array, ends: Array) -> Array:
    """Return whether each aligned interval may contain a step of the rank's clock."""
    clock, overlaps = trace.run.clocks[trace.rank], np.zeros(len(starts), bool)
    for step in _get_steps_within_windows(trace):
        earliest, latest = clock.aligned(step.earliest_ns), clock.aligned(step.latest_ns)
        overlaps |= (starts <= latest) & (ends >= earliest)
    return overlaps


def _get_steps_within_windows(trace: RankTrace) -> list[ClockStep]:
    steps = trace.run.clocks[trace.rank].clock_steps
    return [s for s in steps if s.within_window and abs(s.size_ns) >= MIN_RELEVANT_STEP_NS]
