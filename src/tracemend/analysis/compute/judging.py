"""When a loss of time deserves a verdict."""

from typing import NamedTuple

import numpy as np

from tracemend.analysis.answer import Place
from tracemend.analysis.compute.periods import periods
from tracemend.analysis.compute.spans import Spans
from tracemend.model.units import MILLISECOND, duration
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array

_LEAST_NS = MILLISECOND


class Stake(NamedTuple):
    """`words` say how much it is, such as `3 ms per step (20%)`."""

    ns: int
    words: str


def stake(trace: RankTrace, lost: Array, least_share: float) -> Stake | None:
    """`lost` has an entry for each period. None if it is too little to act on. It must show in
    more than one step where there are several, so that a single hiccup is no pattern."""
    times = trace.once(periods)
    lost, lengths = lost[times.typical], (times.ends - times.starts)[times.typical]
    total, whole = int(lost.sum()), int(lengths.sum())
    if total < max(least_share * whole, 1):
        return None
    if len(lost) > 2:
        worst = np.argmax(lost)
        if total - lost[worst] < least_share / 2 * (whole - lengths[worst]):
            return None
    ns, per = (total // len(lost), " per step") if len(trace.marks) else (total, "")
    words = f"{duration(ns)}{per} ({total / whole:.0%} of the time)"
    return Stake(ns, words) if ns >= _LEAST_NS else None


def longest(trace: RankTrace, spans: Spans) -> Place:
    """Of those that reach into typical steps."""
    times = trace.once(periods)
    typical = Spans.covering(times.starts[times.typical], times.ends[times.typical])
    index = np.argmax(typical.within(spans.starts, spans.ends))
    return Place(trace.rank, int(spans.starts[index]), int(spans.ends[index]))


def lasting(place: Place) -> str:
    return duration(place.end_ts - place.start_ts)
