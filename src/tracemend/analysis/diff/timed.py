"""Compares two runs' times per step."""

import math
from typing import NamedTuple

import numpy as np

from tracemend.analysis.answer import Row, Withheld
from tracemend.analysis.compute.tally import MOST_ROWS, the_rest
from tracemend.analysis.diff import spread, tallies
from tracemend.analysis.diff.result import NOISE, SAME, TOTALS, Diff, change_pct
from tracemend.analysis.diff.tallies import Part, RankTallies, Tally
from tracemend.model.errors import TracemendError
from tracemend.model.units import plural, rank_list
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun
from tracemend.query.trace import each_rank
from tracemend.scan.columns import Array, first_places
from tracemend.scan.labels import Labels, Numbering
from tracemend.store.sweeps import number

_SIDES = ("before", "after")
_STATUSES = ("removed", "added", SAME, NOISE, "slower", "faster")
_LEAST_SHARE = 0.001  # of a step: runs differ by this much, however steady each one is
_SECTIONS = {
    TOTALS: ("Totals", (tallies.STEP_TIME, tallies.GPU_TIME, tallies.COMMUNICATION)),
    "operators": ("Operators, self time", (tallies.CPU_OPERATORS, tallies.GPU_OPERATORS)),
    "kernels": ("Kernels, copies and fills", (tallies.KERNELS,)),
    "modules": ("Modules, without their submodules", (tallies.CPU_MODULES, tallies.GPU_MODULES)),
    "collectives": ("Collectives, with the time spent waiting", (tallies.COLLECTIVES,)),
}
_UNRECORDED = {
    tallies.CPU_MODULES: "names no modules",
    tallies.GPU_MODULES: "has no GPU work by module",
    tallies.CPU_OPERATORS: "has no CPU operators",
    **dict.fromkeys((tallies.KERNELS, tallies.GPU_OPERATORS), "has no GPU work"),
}
"""One run's lack of these says more about how it was recorded than about what it did."""

type _Ranks = dict[int, RankTallies]


class _Side(NamedTuple):
    """An entry per name: per step, and as the mean over the ranks."""

    time: spread.Typical
    calls: Array
    bytes: Array
    present: Array


class _Changes(NamedTuple):
    """An entry per name. `status` indexes _STATUSES."""

    status: Array
    old: Array
    new: Array
    noise: Array


def compare_traces(before: AlignedRun, after: AlignedRun, work: Work) -> Diff:
    runs = [each_rank(run, work, tallies.tally_rank, "Comparing") for run in (before, after)]
    stepped = [any(-1 not in each.steps for each in ranks.values()) for ranks in runs]
    damaged = any(each.withheld for ranks in runs for each in ranks.values())
    if stepped[0] != stepped[1] and not damaged:
        stepless = (before, after)[stepped.index(False)].members()[0].name
        raise TracemendError(
            f"{stepless} marks no steps, but the other run does, so their times do not compare. "
            "Record both with a profiler schedule, and call step() after each step."
        )
    for ranks in runs if any(stepped) else []:
        for each in (each for each in ranks.values() if -1 in each.steps):
            for part in (part for _, parts in _SECTIONS.values() for part in parts):
                each.withheld.setdefault(part, "it marks no steps")

    diff = Diff(notes=_notes(runs, any(stepped)))
    least = 0.0
    for section, (title, parts) in _SECTIONS.items():
        rows = []
        for part in parts:
            # Only the step's time decides the gate, which a withheld `totals` stops.
            told = section != TOTALS or part == tallies.STEP_TIME
            rows += _compared(part, runs, least, diff.withheld if told else [])
            if part == tallies.STEP_TIME and rows:
                least = _LEAST_SHARE * max(rows[0]["before_ns"], rows[0]["after_ns"])
        if section != TOTALS:
            rows.sort(key=lambda row: (row["status"] in (NOISE, SAME), -abs(row["change_ns"])))
        diff.add(section, title + ", per step" * any(stepped), rows)
    if any(row["noise_ns"] is None for row in diff[TOTALS]):
        diff.notes.append("One sample shows no spread, so any of these changes may be noise.")
    return diff


def _notes(runs: list[_Ranks], stepped: bool) -> list[str]:
    notes = [] if stepped else ["Neither run marks steps, so the whole traces are compared."]
    for side, ranks in zip(_SIDES, runs, strict=True):
        steps = len(np.unique(np.concatenate([each.steps for each in ranks.values()])))
        text = f"{side.capitalize()}: {rank_list(ranks)}" + f", {plural(steps, 'step')}" * stepped
        if left_out := max(each.left_out for each in ranks.values()):
            text += f", without {plural(left_out, 'partial or empty step')}"
        notes.append(f"{text}.")
    return notes


def _compared(part: Part, runs: list[_Ranks], least: float, withheld: list[Withheld]) -> list[Row]:
    """A rank that one run cannot support is left out of both."""
    reasons: dict[str, list[int]] = {}
    for side, ranks in zip(_SIDES, runs, strict=True):
        for rank, each in ranks.items():
            if part in each.withheld:
                reasons.setdefault(f"in the run {side}, {each.withheld[part]}", []).append(rank)
    gone = {rank for ranks in reasons.values() for rank in ranks}
    kept = [[each for rank, each in ranks.items() if rank not in gone] for ranks in runs]
    has = [any(part in each.tallies for each in ranks) for ranks in kept]
    lopsided = has[0] != has[1] and all(kept) and part in _UNRECORDED
    if lopsided:
        reasons[f"the run {_SIDES[has.index(False)]} {_UNRECORDED[part]}"] = []
    found = (Withheld(part.section, ranks, reason) for reason, ranks in reasons.items())
    withheld += [each for each in found if each not in withheld]
    if lopsided or not all(kept) or not any(has):
        return []
    known = Numbering()
    own = ([each.tallies[part] for each in ranks if part in each.tallies] for ranks in kept)
    numbered = [[t._replace(name=known.add(t.names)[t.name]) for t in each] for each in own]
    names = known.labels()

    def sides(row: Array, count: int) -> list[_Side]:
        return [_side(*each, row, count) for each in zip(kept, numbered, strict=True)]

    before, after = sides(np.arange(len(names)), len(names))
    if (left := len(names) - MOST_ROWS) > 0:
        changes = _changes(part, least, before, after)
        quiet = np.isin(changes.status, [_STATUSES.index(SAME), _STATUSES.index(NOISE)])
        quiet &= before.calls == after.calls
        shown = np.sort(np.lexsort((-abs(changes.new - changes.old), quiet))[:MOST_ROWS])
        row = np.full(len(names), MOST_ROWS)
        row[shown] = np.arange(MOST_ROWS)
        names = names.take(shown) + Labels.of([the_rest(left)])
        before, after = sides(row, len(names))
    return _rows(part, names, _changes(part, least, before, after), before, after)


def _side(ranks: list[RankTallies], own: list[Tally], row: Array, count: int) -> _Side:
    """`row` says which of `count` rows each name is summed into."""
    steps, sharers = np.unique(np.concatenate([each.steps for each in ranks]), return_counts=True)
    none = np.zeros(0, np.int64)
    name = row[np.concatenate([none, *(each.name for each in own)])]
    step = steps.searchsorted(np.concatenate([none, *(each.step for each in own)]))
    time, calls, size = np.hstack([np.zeros((3, 0)), *(each.sums for each in own)]) / sharers[step]
    entry = number(name, step)
    firsts = first_places(entry)
    return _Side(
        spread.typical(name[firsts], step[firsts], np.bincount(entry, time), count, len(steps)),
        np.bincount(name, calls, count) / len(steps),
        np.bincount(name, size, count) / len(steps),
        np.bincount(name, minlength=count) > 0,
    )


def _changes(part: Part, least: float, before: _Side, after: _Side) -> _Changes:
    # Among the many rows of a table, a 95% interval would call one in twenty changed.
    confidence = 95 if part.section == TOTALS else 99
    noise = spread.noise(before.time, after.time, confidence).clip(least)
    bar = np.where(spread.apart(before.time, after.time, confidence), least, noise)
    old, new = (np.rint(each.time.value).astype(np.int64) for each in (before, after))
    cases = [~after.present, ~before.present, old == new, abs(new - old) <= bar, new > old]
    return _Changes(np.select(cases, range(len(cases)), len(cases)), old, new, noise)


def _rows(part: Part, names: Labels, changes: _Changes, before: _Side, after: _Side) -> list[Row]:
    sides, rows = dict(zip(_SIDES, (before, after), strict=True)), []
    lines = zip(names, *(each.tolist() for each in changes), strict=True)
    for at, (name, case, old, new, noise) in enumerate(lines):
        status = _STATUSES[case]
        row: Row = {"name": name}
        if part.section in ("operators", "modules"):
            row["on"] = part.on
        row |= {"status": status, "before_ns": old, "after_ns": new, "change_ns": new - old}
        row |= {"change_pct": change_pct(old, new), "noise_ns": _whole(noise)}
        if part.section != TOTALS:
            row |= {f"{key}_calls": _calls(each.calls[at]) for key, each in sides.items()}
        if part == tallies.COLLECTIVES:
            row |= {f"{key}_bytes": _whole(each.bytes[at]) for key, each in sides.items()}
        rows.append(row)
    return rows


def _whole(value: float) -> int | None:
    return None if math.isnan(value) else round(float(value))


def _calls(mean: float) -> float:
    rounded = round(float(mean), 4)
    return int(rounded) if rounded.is_integer() else rounded
