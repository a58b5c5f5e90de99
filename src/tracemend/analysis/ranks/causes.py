"""Where a slow rank loses its time: the name that takes longer there than on the others."""

from typing import NamedTuple

import numpy as np

from tracemend.analysis.answer import Place
from tracemend.analysis.compute.spans import Spans
from tracemend.analysis.compute.tally import reduce
from tracemend.analysis.device import computing
from tracemend.analysis.ranks.host import device_waits, host_slices, main_tracks
from tracemend.analysis.ranks.lateness import Labels
from tracemend.analysis.ranks.own_time import standing_still
from tracemend.formats import kineto_detail, kineto_names
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array

_MOST_NAMES = 64  # that are followed step by step
_EXPLAINS = 0.6  # of the delay

LABEL, OPERATION, KERNEL = "label", "operation", "kernel"


class Spent(NamedTuple):
    ns: float  # per step
    longest: Place


type Profile = dict[tuple[str, str], Spent]
"""By kind and name."""


class Cause(NamedTuple):
    name: str
    detail: str | None  # the operator or function, inside a label
    own: Spent
    usual_ns: float


def _active(trace: RankTrace, rows: Array) -> Array:
    waits = trace.once(device_waits)
    waiting = Spans.covering(waits.start, waits.end) | trace.once(standing_still)
    active: Array = trace.dur[rows] - waiting.within(trace.ts[rows], trace.end(rows))
    return active


def larger_labels(trace: RankTrace, steps: Array) -> Labels:
    """In these steps, which are sorted."""
    labels = (trace.names.lengths >= 0) & ~kineto_names.steps_among(trace.names)
    rows = trace.slices({kineto_detail.LABEL_CAT}, labels)
    on_main = np.isin(trace.track[rows], trace.once(main_tracks))
    rows = rows[on_main & np.isin(trace.step[rows], steps)]
    larger, per_step = _larger(trace, rows, _active(trace, rows), steps)
    facts = per_step[:, [len(steps) // 4, len(steps) // 2]].tolist() if len(steps) else []
    return {trace.names[n] or "": (low, mid) for n, (low, mid) in zip(larger, facts, strict=True)}


def _larger(trace: RankTrace, rows: Array, ns: Array, steps: Array) -> tuple[Array, Array]:
    """The names with the most time, and a line for each: its time in the steps, least first."""
    names = trace.name[rows]
    totals = np.bincount(names, ns)
    larger = np.argsort(-totals)[: min(_MOST_NAMES, np.count_nonzero(totals))]
    line = np.full(len(totals), len(larger))
    line[larger] = np.arange(len(larger))
    cells = line[names] * len(steps) + steps.searchsorted(trace.step[rows])
    sums = np.bincount(cells, ns, (len(larger) + 1) * len(steps))
    return larger, np.sort(sums.reshape(len(larger) + 1, len(steps))[:-1])


def profile(trace: RankTrace, steps: Array, least_ns: float) -> Profile:
    """The time per step in each name, with what it calls but without waiting. For the larger names
    it is the median, which one hiccup does not move."""
    rows, kernels = trace.once(host_slices), computing(trace)
    rows = rows[~kineto_names.steps_among(trace.names)[trace.name[rows]]]
    rows, kernels = (each[np.isin(trace.step[each], steps)] for each in (rows, kernels))
    active = _active(trace, rows)
    label = trace.passing_cats({kineto_detail.LABEL_CAT})[trace.cat[rows]]
    found: Profile = {}
    for kind, own, ns in (
        (LABEL, rows[label], active[label]),
        (OPERATION, rows[~label], active[~label]),
        (KERNEL, kernels, trace.dur[kernels]),
    ):
        names = trace.name[own]
        totals, longest = np.bincount(names, ns) / len(steps), np.zeros(len(trace.names), np.int64)
        larger, per_step = _larger(trace, own, ns, steps)
        totals[larger] = np.median(per_step, axis=1) if len(larger) else []
        most = ns == reduce("max_", names, ns, len(totals))[names]
        longest[names[most]] = own[most]
        for name in np.flatnonzero(totals > least_ns).tolist():
            start, dur = int(trace.ts[longest[name]]), int(trace.dur[longest[name]])
            place = Place(trace.rank, start, start + dur)
            found[kind, trace.names[name] or ""] = Spent(float(totals[name]), place)
    return found


def cause(slow: Profile, others: list[Profile], delay: float, on_device: bool) -> Cause | None:
    """Of the names that explain the delay, the innermost: that with the least else in it."""
    fitting: dict[str, list[tuple[float, float, str, Spent]]] = {}
    for (kind, name), spent in slow.items():
        if (kind == KERNEL) == on_device and spent.ns >= _EXPLAINS * delay:
            usual = float(np.median([each.get((kind, name), [0])[0] for each in others]))
            if spent.ns - usual >= _EXPLAINS * delay:
                fitting.setdefault(kind, []).append((spent.ns, usual, name, spent))
    best = {kind: min(found, key=lambda each: each[:3]) for kind, found in fitting.items()}
    if not best:
        return None
    _, usual, name, spent = best.get(LABEL) or next(iter(best.values()))
    inner = best.get(OPERATION)
    detail = inner[2] if inner and LABEL in best and inner[0] <= spent.ns else None
    return Cause(name, detail, spent, usual)
