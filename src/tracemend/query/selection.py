"""Narrows a run to some of its rows. Queries and writers all obey the one mask made here."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median
from typing import Literal, NamedTuple

import numpy as np
from msgspec import structs

from tracemend.formats import kineto_names
from tracemend.model import units
from tracemend.model.calls import ADDED_CAT
from tracemend.model.errors import TracemendError
from tracemend.model.number_choices import check_choice
from tracemend.model.stamp import Stamp
from tracemend.model.summary import FileSummary, Role, Status
from tracemend.model.work import Work
from tracemend.query import levels
from tracemend.query.outline import Outline
from tracemend.query.run import AlignedRun, Extent
from tracemend.query.ties import Ties
from tracemend.scan.columns import Array
from tracemend.store.ranks import Member

NO_STEP = -1
"""The step of the events that lie outside all steps."""

STUB_FRACTION = 0.1
"""A last step under this part of the median step is the stub that stopping the profiler leaves."""

_FAR = 2**62 + 2**61
_BATCH = 1 << 18


@dataclass(frozen=True)
class Selection:
    """`window` is on the aligned clock, and its end is outside it."""

    steps: list[int] | None = None
    window: tuple[int, int] | None = None
    drop: tuple[str, ...] = ()
    min_duration: int = 0


class Step(NamedTuple):
    rank: int
    number: int
    start: int
    end: int
    finished: bool


class Index:
    """What selections know of a file. It is worked out once for all pieces cut from a run."""

    def __init__(self, run: AlignedRun, file: FileSummary, work: Work) -> None:
        self.outline, self.work = Outline(run, file, work), work

    @cached_property
    def ties(self) -> Ties:
        return Ties(self.outline)

    @cached_property
    def memory(self) -> levels.Series:
        return levels.memory(self.outline, self.work)

    @cached_property
    def counters(self) -> levels.Series:
        return levels.counters(self.outline, self.work)


def indexes(run: AlignedRun, work: Work) -> Iterator[tuple[Index, list[Member]]]:
    """One file at a time, so that memory follows the largest file and not the run."""
    for file, members in run.by_file():
        index = run.indexes.get(id(file), file.events, lambda: Index(run, file, work))  # noqa: B023
        index.work = work
        yield index, members


def kept_rows(run: AlignedRun, outline: Outline, members: list[Member]) -> Array:
    """For each row of a file, whether the run has it. Not to be written to."""
    kept = run.kept.get(id(outline.file))
    if len(members) == len(outline.file.segments):
        return np.ones(len(outline), bool) if kept is None else kept
    own: Array = np.isin(outline.segment_of_track, [each.index for each in members])[outline.track]
    return own if kept is None else own & kept


def steps_of(run: AlignedRun, work: Work) -> list[Step]:
    found = []
    for index, members in indexes(run, work):
        outline, rank = index.outline, {member.index: member.rank for member in members}
        rows = outline.marks[kept_rows(run, outline, members)[outline.marks]]
        facts = outline.step[rows], outline.ts[rows], outline.end(rows)
        columns = outline.segment(rows), *facts, outline.status[rows] == Status.OK
        each = zip(*(column.tolist() for column in columns), strict=True)
        found += [Step(rank[segment], *rest) for segment, *rest in each]
    return found


def typical_and_slowest(steps: list[Step]) -> tuple[int, int]:
    """A step lasts as long as on its slowest rank, and the typical one has the median length.
    Only the steps that most ranks finished compete, and no stub does."""
    lengths: dict[int, int] = {}
    finishers: dict[int, set[int]] = {}
    for step in steps:
        lengths[step.number] = max(lengths.get(step.number, 0), step.end - step.start)
        finishers.setdefault(step.number, set()).update([step.rank] * step.finished)
    min_length = median(lengths.values()) * STUB_FRACTION
    stubs = {n for n in lengths if n + 1 not in lengths and lengths[n] < min_length}
    candidates = {number: ranks for number, ranks in finishers.items() if number not in stubs}
    most = max(map(len, candidates.values()))
    ordered = sorted((lengths[n], n) for n, ranks in candidates.items() if len(ranks) == most)
    return ordered[len(ordered) // 2][1], ordered[-1][1]


def categories_of(run: AlignedRun, work: Work) -> set[str]:
    return {cat for index, _ in indexes(run, work) for cat in index.outline.cats if cat}


def check_categories(drop: tuple[str, ...], labels: set[str]) -> None:
    known = {part for cat in labels for part in cat.split(",")}
    if unknown := sorted(set(drop) - known - labels - {ADDED_CAT}):
        held = units.some(sorted(known), 30) or "none"
        raise TracemendError(f"no event has the category {unknown[0]!r}. The run has {held}.")


def select(run: AlignedRun, selection: Selection, work: Work) -> AlignedRun:
    """The run with only the selected rows, and a stamp that says so."""
    chosen = set(selection.steps or ())
    steps = [step for step in steps_of(run, work) if step.number in chosen] if chosen else []

    def choose(index: Index, members: list[Member], before: Array) -> Array:
        mask = _in_scope(index, members, selection, steps)
        mask &= before
        _filter(index, mask, selection)
        return mask

    stamp = Stamp(
        0,
        steps=selection.steps,
        between_ns=selection.window,
        drop=list(selection.drop),
        min_duration_ns=selection.min_duration,
    )
    return narrowed(run, choose, stamp, work)


def narrowed(
    run: AlignedRun,
    choose: Callable[[Index, list[Member], Array], Array],
    stamp: Stamp,
    work: Work,
) -> AlignedRun:
    """`choose` turns the mask of a file's rows that the run has into a new one, of those to keep.
    The stamp gets their count."""
    kept: dict[int, Array] = {}
    extents: dict[int, Extent] = {}
    for index, members in indexes(run, work):
        outline = index.outline
        mask = kept[id(outline.file)] = choose(index, members, kept_rows(run, outline, members))
        extents |= _extents(outline, mask, members)
    left_out = sum(run.extent(each).events - extents[id(each)].events for each in run.members())
    stamps = [*run.stamps, structs.replace(stamp, events_left_out=left_out)]
    return replace(run, kept=kept, extents=extents, stamps=stamps)


def _extents(outline: Outline, mask: Array, members: list[Member]) -> dict[int, Extent]:
    counts = np.zeros((2, len(outline.file.segments)), np.int64)
    first, last = np.full(counts.shape[1], _FAR), np.full(counts.shape[1], -_FAR)
    for start in range(0, len(mask), _BATCH):
        rows = np.flatnonzero(mask[start : start + _BATCH]) + start
        segment, role = outline.segment(rows), outline.role[rows]
        for count, some in zip(counts, (segment, segment[_is_slice(role)]), strict=True):
            count += np.bincount(some, minlength=len(count))
        timed = (outline.ts[rows] != units.ABSENT) & (outline.ph[rows] != ord("M"))
        np.minimum.at(first, segment[timed], outline.ts[rows[timed]])
        np.maximum.at(last, segment[timed], outline.end(rows[timed]))
    found = [
        Extent(events, slices, (start, end) if start <= end else ())
        for events, slices, start, end in np.array([*counts, first, last]).T.tolist()
    ]
    return {id(member): found[member.index] for member in members}


def _is_slice(role: Array) -> Array:
    mask: Array = (role == np.uint8(Role.SLICE)) | (role == np.uint8(Role.ASYNC_SLICE))
    return mask


def step_numbers(steps: list[Step], wanted: Container[int] | Literal["typical"]) -> list[int]:
    if not steps:
        raise TracemendError("this run has no ProfilerStep marks. Select by time, with --between.")
    if isinstance(wanted, str):
        return [typical_and_slowest(steps)[0]]
    present = {step.number for step in steps}
    if not (numbers := sorted(number for number in present if number in wanted)):
        held = units.rank_list(present).replace("rank", "step")
        raise TracemendError(f"none of the chosen steps is in this run, which has {held}.")
    check_choice(wanted, present, "step")
    return numbers


def window_of(run: AlignedRun, start: int | None, end: int | None) -> tuple[int, int]:
    """On the aligned clock, from times that count from the run's start."""
    first, last = (time or 0 for time in run.span(run.members()))
    if (start or 0) > last - first:
        raise TracemendError(
            f"the time range starts after the run, which lasts {units.duration(last - first)}. "
            "Count from the run's start."
        )
    return first + (start or 0), min(first + (_FAR if end is None else end), last + 1)


def _in_scope(
    index: Index, members: list[Member], selection: Selection, steps: list[Step]
) -> Array:
    """The rows of the steps and of the window, and what they take along."""
    outline = index.outline
    if selection.steps is None and selection.window is None:
        return np.ones(len(outline), bool)
    mask = np.zeros(len(outline), bool)
    start, end = selection.window or (-_FAR, _FAR)
    starts = {member.index: np.array([start]) for member in members}
    if selection.steps is not None:
        mask[outline.in_steps(np.unique(selection.steps))] = True
        stepped = set(outline.segment(outline.marks).tolist())
        for member in members:
            own = [step for step in steps if step.rank == member.rank] or steps
            own = [step for step in own if step.start < end and step.end > start]
            starts[member.index] = np.array([max(step.start, start) for step in own], np.int64)
            # A trace without marks, such as a framework's own, goes by the times of the steps.
            for step in own if member.index not in stepped else ():
                rows = outline.in_window(step.start, step.end)
                mask[rows[outline.segment(rows) == member.index]] = True
    if selection.window is not None:
        rows = outline.in_window(start, end)
        if selection.steps is not None:
            rows = rows[mask[rows]]
            mask[:] = False
        mask[rows] = True
    index.ties.complete(mask)
    mask[outline.metadata] = True
    for series in (index.memory, index.counters):
        for segment, times in starts.items():
            mask[series.in_force(segment, times)] = True
    return mask


def _filter(index: Index, mask: Array, selection: Selection) -> None:
    """Takes out categories and short slices, and then the flows that lost an end."""
    outline, drop = index.outline, set(selection.drop)
    if drop or selection.min_duration:
        goes = outline.cats.passing(lambda cat: drop & {cat, *cat.split(",")})[outline.cat]
        if selection.min_duration:
            short = (outline.dur < selection.min_duration) & (outline.dur != units.ABSENT)
            short &= _is_slice(outline.role)
            names = kineto_names.MEMORY, kineto_names.OUT_OF_MEMORY
            short[outline.rows_named(outline.names.equal(*names))] = False
            goes |= short
        goes[outline.marks] = goes[outline.metadata] = False
        mask &= ~goes
        index.ties.limit(mask)
