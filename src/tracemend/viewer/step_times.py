"""What the heat map needs of a rank. It is taken while the report has that rank in memory."""

from typing import NamedTuple

import numpy as np

from tracemend.analysis.ranks import stragglers
from tracemend.analysis.ranks.steps import whole_steps
from tracemend.query.selection import NO_STEP
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array


class StepTimes(NamedTuple):
    """An entry per step. `blocked` is the time in which the rank only waits, or NaN."""

    number: Array
    start: Array
    end: Array
    blocked: Array


def step_times(trace: RankTrace) -> StepTimes:
    steps, summary = trace.once(whole_steps), trace.once(stragglers.summarise)
    marked = steps.number != NO_STEP
    unknown = np.full(len(marked), np.nan)
    blocked = summary.blocked if isinstance(summary, stragglers.Summary) else unknown
    return StepTimes(*(column[marked] for column in (*steps, blocked)))
