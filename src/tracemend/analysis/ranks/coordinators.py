"""Late workers, as a BytePS server or Horovod's coordinator saw them arrive."""

from typing import NamedTuple

import numpy as np

from tracemend.analysis.answer import Answer, Place, Table, Verdict
from tracemend.analysis.compute.tally import pairs
from tracemend.formats import byteps, horovod
from tracemend.model.units import ABSENT, duration, plural
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array

_MOSTLY = 0.8
_FEWEST_ROUNDS = 5
_CLEAR = 2  # times the spread between the other workers


class Workers(NamedTuple):
    """The worker that came last in most rounds by a clear margin, if there is one."""

    rank: int | None = None
    name: str = ""
    delay_ns: int = 0
    late_rounds: int = 0
    rounds: int = 0
    place: Place | None = None


def workers(trace: RankTrace) -> Workers | None:
    """None for the trace of any other producer."""
    producer = trace.members[0].segment.producer
    if producer not in (byteps.SERVER, horovod.PRODUCER):
        return None
    rank_of = byteps.pushing_rank if producer == byteps.SERVER else horovod.ready_rank
    ranks = np.array([-1 if (rank := rank_of(n or "")) is None else rank for n in trace.names])
    rows = np.flatnonzero((ranks[trace.name] >= 0) & (trace.ts != ABSENT) & (trace.ph != ord("E")))
    rows = rows[np.argsort(trace.ts[rows], kind="stable")]
    rounds = _pushes(trace, rows) if producer == byteps.SERVER else trace.parent[rows]
    rows, rounds = rows[rounds >= 0], rounds[rounds >= 0]
    count = len(np.unique(trace.name[rows]))
    full = np.bincount(rounds)[rounds] == count
    arrivals = rows[full][np.argsort(rounds[full], kind="stable")].reshape(-1, count or 1)
    if count < 2 or len(arrivals) < _FEWEST_ROUNDS:
        return Workers()
    name = int(np.bincount(trace.name[arrivals[:, -1]]).argmax())
    times = trace.ts[arrivals[trace.name[arrivals[:, -1]] == name]]
    delays = times[:, -1] - np.sort(times[:, :-1])[:, (count - 2) // 2]
    spread = np.median(times[:, -2] - times[:, 0])
    if len(times) < _MOSTLY * len(arrivals) or np.median(delays) <= _CLEAR * spread:
        return Workers()
    place = Place(trace.rank, *times[delays.argmax(), [0, -1]].tolist())
    counts = round(np.median(delays)), len(times), len(arrivals)
    return Workers(int(ranks[name]), trace.names[name] or "", *counts, place)


def _pushes(trace: RankTrace, rows: Array) -> Array:
    """Each push's round. The profile may begin within a round, which the first pull ends."""
    keys = np.array([each.pid or 0 for each in trace.tracks], np.int64)[trace.track]
    key = pairs(keys, np.zeros_like(keys))
    pulls = trace.slices(names=trace.names.starting(byteps.PULL))
    first_over = np.full(len(keys), np.iinfo(np.int64).max)
    np.minimum.at(first_over, key[pulls], trace.end(pulls))
    counted = np.flatnonzero(trace.ts[rows] > first_over[key[rows]])
    key = key[rows[counted]]
    sender = pairs(key, trace.name[rows[counted]])
    order = np.argsort(sender, kind="stable")
    turn = np.empty(len(order), np.int64)
    turn[order] = np.arange(len(order)) - sender[order].searchsorted(sender[order])
    rounds = np.full(len(rows), -1)
    rounds[counted] = pairs(key, turn)
    return rounds


def late_workers(found: list[Workers]) -> Answer:
    """Each server gives its own view. A worker counts with its worst."""
    worst = {each.rank: each for each in sorted(found, key=lambda each: each.delay_ns)}
    late = [each for each in reversed(worst.values()) if each.rank is not None]
    rows = [
        {"rank": each.rank, "delay_ns": each.delay_ns, "cause": None, "detail": each.name}
        | {"side": None, "late_steps": each.late_rounds, "steps": each.rounds}
        for each in late
    ]
    verdicts = [
        Verdict(
            "straggler",
            f"Worker {each.rank} (`{each.name}`) arrives {duration(each.delay_ns)} late, and the "
            "others wait for it.",
            f"It comes last in {each.late_rounds:,} of {plural(each.rounds, 'round')}.",
            "Profile that worker and check its network: this trace shows only its arrivals.",
            each.delay_ns,
            "stragglers",
            each.place,
        )
        for each in late
    ]
    return Answer([Table("stragglers", "", rows)], verdicts)
