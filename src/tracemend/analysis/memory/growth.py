"""Whether a device's memory rises from step to step."""

from typing import NamedTuple

import numpy as np

from tracemend.analysis.memory.series import EARLIER, OPERATOR, UNEXPLAINED, Series
from tracemend.formats import kineto_memory

_FEWEST_RISES = 3
_SMALLEST_RISE = 1_000_000  # bytes a step, or a hundredth of the peak if that is less


class Growth(NamedTuple):
    """Of what is allocated when a step ends. `per_step` is the median change."""

    steps: int
    first: int
    last: int
    per_step: int
    steady: bool
    operator: str | None


def growth_of(series: Series) -> Growth | None:
    """Counting from the end of the first step leaves out what that step sets up."""
    step, stretch, allocated = series.step, series.stretch, series.allocated
    if step is None or stretch is None or allocated is None:
        return None
    ends = np.flatnonzero((np.diff(step, append=-1) != 0) & (step >= 0))
    levels, apart = allocated[ends], np.diff(step[ends])
    comparable = apart > 0
    if series.device == kineto_memory.CPU:  # whose total misses the frees between two windows
        comparable &= np.diff(stretch[ends]) == 0
    rises = np.diff(levels)[comparable] // apart[comparable]
    if not len(rises):
        return None
    per_step = int(np.sort(rises)[(len(rises) - 1) // 2])
    keeps_up = rises >= per_step / 2
    steady = bool(
        len(rises) >= _FEWEST_RISES
        and per_step >= max(min(_SMALLEST_RISE, allocated.max() / 100), 1)
        and keeps_up.mean() >= 0.8
        and keeps_up[-1]
    )
    operator = None
    if steady:
        last_stretch = ends[stretch[ends] == stretch[ends[-1]]].tolist()
        operator = _grown(series, last_stretch[0], last_stretch[-1])
    return Growth(len(ends), int(levels[0]), int(levels[-1]), per_step, steady, operator)


def _grown(series: Series, first: int, last: int) -> str | None:
    """The operator whose blocks gained the most between two events."""
    before = {each.name: each.bytes for each in series.live(first, OPERATOR)}
    gains = {
        each.name: each.bytes - before.get(each.name, 0) for each in series.live(last, OPERATOR)
    }
    name = max(gains, key=gains.__getitem__, default=None)
    return name if name not in (EARLIER, UNEXPLAINED) and gains.get(name, 0) > 0 else None
