"""The ranks for which the others wait, and why."""

from collections import defaultdict
from functools import reduce
from typing import NamedTuple

import numpy as np

from tracemend.analysis.answer import Analysis, Answer, Row, Table, Verdict
from tracemend.analysis.gaps import Need, lack
from tracemend.analysis.ranks import causes, lateness
from tracemend.analysis.ranks.calls import kinds_of, over_gpu, rank_calls
from tracemend.analysis.ranks.coordinators import Workers, late_workers, workers
from tracemend.analysis.ranks.host import main_tracks
from tracemend.analysis.ranks.own_time import busy_and_blocked, issuing_time
from tracemend.analysis.ranks.steps import whole_steps
from tracemend.analysis.ranks.straggler_verdicts import Straggler, slow_stage, verdicts
from tracemend.model.calls import POINT_TO_POINT
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun
from tracemend.query.selection import NO_STEP
from tracemend.query.trace import RankTrace, each_rank
from tracemend.scan.columns import Array

SECTIONS = "stragglers", "waiting"

_MOST_EXPLAINED = 16
_NEGLIGIBLE = 2e-5  # of a step, which bounds the names that are compared
_COMPARED = 3  # quick ranks, against which a cause is looked for


class Summary(NamedTuple):
    """The arrays have an entry per step."""

    role: tuple[str, bool] | None  # in a pipeline: tells its first and last stage from the others
    step: Array
    length: Array
    busy: Array
    blocked: Array
    issuing_ns: int
    labels: lateness.Labels


def summarise(trace: RankTrace) -> Summary | Workers | str | None:
    """Text says why the trace cannot tell. None is for a rank that waits for nobody."""
    if found := workers(trace):
        return found
    calls = trace.once(rank_calls)
    needs = Need.DEVICE if over_gpu(trace) else Need.OPERATORS
    if trace.run.alignment.collectives and (reason := lack(trace, needs | Need.LABELS)):
        return reason
    if not len(calls.rows) or not (over_gpu(trace) or trace.once(main_tracks)):
        return None
    step, start, end = trace.once(whole_steps)
    if NO_STEP in step:
        start, end = (np.array([each]) for each in trace.run.shared_span)
    paired = np.flatnonzero(np.isin(calls.operation, list(POINT_TO_POINT)))
    paired = paired[np.argsort(trace.ts[calls.rows[paired]], kind="stable")]
    role = None
    if len(paired):
        stepped = paired[trace.step[calls.rows[paired]] == trace.step[calls.rows[paired[-1]]]]
        role = str(calls.operation[stepped[0]]), _peers(trace) > 1
    busy, blocked = busy_and_blocked(trace, start, end)
    labels = causes.larger_labels(trace, step)
    return Summary(role, step, end - start, busy, blocked, issuing_time(trace), labels)


def _peers(trace: RankTrace) -> int:
    return len({kind.peer for kind in kinds_of(trace)} - {None})


def combine(
    summaries: dict[int, Summary | Workers | str | None], run: AlignedRun, work: Work
) -> Answer:
    answer = late_workers([each for each in summaries.values() if isinstance(each, Workers)])
    for rank, summary in summaries.items():
        if isinstance(summary, str) and len(summaries) > 1:
            answer.withhold(SECTIONS[0], rank, summary)
    whole = {r: each for r, each in summaries.items() if isinstance(each, Summary)}
    whole = {r: each for r, each in whole.items() if len(each.step) and each.length.min() > 0}
    roles: dict[object, dict[int, Summary]] = defaultdict(dict)
    for rank, each in whole.items():
        roles[each.role][rank] = each
    found = []
    for alike in roles.values():
        found += _find_stragglers(alike, run, work, answer)
    found.sort(key=lambda each: -each.delay_ns)
    rows = [row for table in answer.tables for row in table.rows] + [each.row() for each in found]
    answer.tables = [
        Table(SECTIONS[0], "Stragglers", rows),
        Table(SECTIONS[1], "Own time and waiting, per step", _waiting(whole)),
    ]
    answer.verdicts += verdicts(found, run) + _stages(roles)
    return answer


def _find_stragglers(
    alike: dict[int, Summary], run: AlignedRun, work: Work, answer: Answer
) -> list[Straggler]:
    """Compare the ranks that have most steps. If none is late, try all in their common steps."""
    comparable, reason = _select_comparable(alike, run)
    found = _among(comparable, run, work)
    if not found and 0 < len(comparable) < len(alike) and (found := _among(alike, run, work)):
        return found
    for rank in sorted(alike.keys() - comparable.keys()):
        answer.withhold(SECTIONS[0], rank, reason)
    return found


def _select_comparable(
    alike: dict[int, Summary], run: AlignedRun
) -> tuple[dict[int, Summary], str]:
    """Return the ranks that have most of the usual steps, and why the others are left out."""
    numbers, counts = np.unique(
        np.concatenate([s.step for s in alike.values()]), return_counts=True
    )
    usual = numbers[2 * counts > len(alike)]
    kept = {r: s for r, s in alike.items() if 2 * np.isin(usual, s.step).sum() > len(usual)}
    reason = "it recorded other steps than the rest"
    if any(each.code == "different-jobs" for each in run.alignment.findings):
        kept, reason = {}, "the ranks may be of different jobs"
    return kept, reason


def _among(summaries: dict[int, Summary], run: AlignedRun, work: Work) -> list[Straggler]:
    """Compares ranks that do the same work, in the steps that all have."""
    if len(ranks := list(summaries)) < 2:
        return []
    if not len(steps := reduce(np.intersect1d, (s.step for s in summaries.values()))):
        return []
    columns = [(each, np.isin(each.step, steps)) for each in summaries.values()]
    length, busy, blocked = np.array(
        [(each.length[has], each.busy[has], each.blocked[has]) for each, has in columns], float
    ).transpose(1, 0, 2)
    steps = columns[0][0].step[columns[0][1]]
    own, step_ns = length - blocked, float(np.median(length))
    late = lateness.late_ones(own, blocked, [s.labels for s in summaries.values()], step_ns)
    slow = {each.line for each in late}
    quick = [index for index in np.argsort(np.median(own, axis=1)).tolist() if index not in slow]
    others = [ranks[index] for index in quick[len(quick) // 2 :][:_COMPARED]]
    if not late or not others:
        return []
    explained = {ranks[each.line]: each for each in late[:_MOST_EXPLAINED]}
    least = step_ns * _NEGLIGIBLE

    def spent(trace: RankTrace) -> causes.Profile:
        chosen = steps[explained[trace.rank].steps] if trace.rank in explained else steps
        return causes.profile(trace, chosen, least)

    profiles = each_rank(run.of_ranks([*explained, *others]), work, spent, "Comparing")
    busier, found = lateness.excess(busy), []
    usual = [profiles[rank] for rank in others]
    issuing = round(np.median([summaries[ranks[index]].issuing_ns for index in quick]))
    for index, when, late_ns, doubt in late:
        rank, why = ranks[index], None
        on_device = bool(np.median(busier[index][when]) > late_ns / 2)
        if rank in profiles:
            why = causes.cause(profiles[rank], usual, late_ns, on_device)
        if why and abs(why.own.ns - why.usual_ns - late_ns) < doubt:
            late_ns = why.own.ns - why.usual_ns  # which is free of the noise in all else
        lasts = max(np.median(length[:, when]), np.median(length[index, when]))
        times = round(late_ns), int(lasts), int(np.median(own[quick]))
        counts = int(when.sum()), 0 if NO_STEP in steps else len(steps)
        found.append(Straggler(rank, *times, issuing, *counts, on_device, why))
    return found


def _stages(roles: dict[object, dict[int, Summary]]) -> list[Verdict]:
    own = {
        tuple(alike): float(np.median([np.median(s.length - s.blocked) for s in alike.values()]))
        for role, alike in roles.items()
        if role
    }
    return slow_stage(own)


def _waiting(summaries: dict[int, Summary]) -> list[Row]:
    return [
        {
            "rank": rank,
            "step_ns": round(np.median(each.length)),
            "own_ns": round(np.median(each.length - each.blocked)),
            "blocked_ns": round(np.median(each.blocked)),
            "blocked_pct": float(100 * each.blocked.sum() / each.length.sum()),
        }
        for rank, each in summaries.items()
    ]


ANALYSIS = Analysis(SECTIONS, summarise, combine)
