"""A run in shares that workers take one by one. A share is a rank, or the ranks that have a file
in common. It travels as summaries, and its size does not grow with the run."""

from collections.abc import Callable, Container, Iterable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import pairwise, starmap
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import structs

from tracemend.model.errors import TracemendError
from tracemend.model.work import Work
from tracemend.query import selection
from tracemend.query.recent import Recent
from tracemend.query.run import AlignedRun, Extent
from tracemend.query.selection import Selection, Step
from tracemend.scan.columns import Array
from tracemend.store.assembly import Assembly
from tracemend.store.cache import Session
from tracemend.store.loading import bring_here
from tracemend.store.ranks import Member

type Job[Result] = Callable[..., Result]
"""Takes a share, any selections from that share, and a `Work`."""


def shares_of(run: AlignedRun) -> list[AlignedRun]:
    group: dict[int, list[Member]] = {}  # by rank
    for _, members in run.by_file():
        joined = group.setdefault(members[0].rank, [])
        for member in members:
            if (other := group.setdefault(member.rank, joined)) is not joined:
                joined += other
                group |= {each.rank: joined for each in other}
            joined.append(member)
    order = {id(member): place for place, member in enumerate(run.members())}
    groups = {id(group[rank]): group[rank] for rank in sorted(group)}.values()
    return [_share(run, sorted(each, key=lambda m: order[id(m)])) for each in groups]


def _share(run: AlignedRun, members: list[Member]) -> AlignedRun:
    files = list({id(member.file): member.file for member in members}.values())
    hosts = {member.rank: run.assembly.hosts[member.rank] for member in members}
    assembly, alignment = Assembly(files, members, hosts, [], []), copy(run.alignment)
    clocks = {rank: run.clocks[rank] for rank in hosts}
    vars(alignment).update(_run=assembly, _ranks=[], clocks=clocks, findings=[], collectives=None)
    return replace(run, assembly=assembly, alignment=alignment, whole=run.whole or run)


def on_shares[Result](
    calls: list[tuple[Job[Result], *tuple[AlignedRun, ...]]], work: Work, stage: str
) -> Iterator[Result]:
    """Each call is a job and its runs. Without a cluster, they run here in turn."""
    if not work.cluster:
        yield from (job(*runs, work) for job, *runs in calls)
        return
    work.begin(stage, len(calls))
    jobs = (partial(_run, job, list(map(_Parcel.of, runs))) for job, *runs in calls)
    for result in work.cluster.map(jobs, work):
        work.advance(1)
        yield result


def each_share[Result](run: AlignedRun, work: Work, job: Job[Result], stage: str) -> list[Result]:
    return list(on_shares([(job, share) for share in shares_of(run)], work, stage))


class _Rows(NamedTuple):
    """What a run keeps of its files and members, by position: ids differ between processes."""

    masks: list[Array | None]
    extents: list[Extent | None]

    @classmethod
    def of(cls, run: AlignedRun) -> _Rows:
        masks = [run.kept.get(id(file)) for file, _ in run.by_file()]
        bits = [None if mask is None else np.packbits(mask) for mask in masks]
        return cls(bits, [run.extents.get(id(member)) for member in run.members()])

    def kept(self, run: AlignedRun) -> dict[int, Array]:
        return {
            id(file): np.unpackbits(bits, count=file.events).view(bool)
            for (file, _), bits in zip(run.by_file(), self.masks, strict=True)
            if bits is not None
        }

    def extents_of(self, run: AlignedRun) -> dict[int, Extent]:
        return {id(m): each for m, each in zip(run.members(), self.extents, strict=True) if each}


class _Parcel(NamedTuple):
    run: AlignedRun
    rows: _Rows
    shared_span: tuple[int, int]

    @classmethod
    def of(cls, run: AlignedRun) -> _Parcel:
        bare = replace(run, kept={}, extents={}, whole=None, choices=())
        return cls(
            replace(bare, indexes=Recent(0), parts=Recent(0)), _Rows.of(run), run.shared_span
        )

    def opened(self) -> AlignedRun:
        run, fresh = self.run, AlignedRun(self.run.assembly, self.run.alignment)
        run.kept, run.extents = self.rows.kept(run), self.rows.extents_of(run)
        run.indexes, run.parts, run.shared_span = fresh.indexes, fresh.parts, self.shared_span
        return run


def _run[Result](job: Job[Result], parcels: list[_Parcel], work: Work, cache: Session) -> Result:
    runs = [parcel.opened() for parcel in parcels]
    bring_here(runs[0].assembly.files, work, cache)
    return job(*runs, work)


class _OwnCalls(NamedTuple):
    """What an analysis of one rank may ask of the matched collectives: each call's group."""

    members: list[Member]
    spans: list[slice]
    circle: Array
    circles: dict[int, Any]

    @property
    def calls(self) -> _OwnCalls:
        return self

    def span(self, index: int) -> slice:
        return self.spans[index]


def with_context(run: AlignedRun) -> Iterator[AlignedRun]:
    """The shares, each with what its analyses need to know of the whole run."""
    found = run.alignment.collectives
    place = {id(member): at for at, member in enumerate(found.calls.members if found else ())}
    for share in shares_of(run):
        share.shared_span = run.shared_span
        if found:
            members = [member for member in share.members() if id(member) in place]
            own = [found.circle[found.calls.span(place[id(member)])] for member in members]
            ends = np.cumsum([0, *map(len, own)]).tolist()
            circle = np.concatenate([found.circle[:0], *own])
            circles = {at: found.circles[at] for at in np.unique(circle).tolist() if at >= 0}
            calls = _OwnCalls(members, list(starmap(slice, pairwise(ends))), circle, circles)
            vars(share.alignment)["collectives"] = calls
        yield share


def gathered(
    run: AlignedRun, calls: list[tuple[Job[AlignedRun], *tuple[AlignedRun, ...]]], work: Work
) -> AlignedRun:
    """The run as the jobs narrow its shares."""

    def narrow(job: Job[AlignedRun], *arguments: Any) -> tuple[_Rows, Any]:
        narrowed = job(*arguments)
        return _Rows.of(narrowed), narrowed.stamps[-1]

    wrapped: Any = [(partial(narrow, job), *runs) for job, *runs in calls]
    results: list[tuple[_Rows, Any]] = list(on_shares(wrapped, work, "Selecting"))
    kept: dict[int, Array] = {}
    extents: dict[int, Extent] = {}
    for (_, share, *_), (rows, _) in zip(wrapped, results, strict=True):
        kept |= rows.kept(share)
        extents |= rows.extents_of(share)
    left_out = sum(stamp.events_left_out for _, stamp in results)
    stamp = structs.replace(results[0][1], events_left_out=left_out)
    return replace(run, kept=kept, extents=extents, stamps=[*run.stamps, stamp])


def steps_of(run: AlignedRun, work: Work) -> list[Step]:
    if not work.cluster:
        return selection.steps_of(run, work)
    return [step for own in each_share(run, work, selection.steps_of, "Stepping") for step in own]


def select(run: AlignedRun, chosen: Selection, work: Work, steps: Iterable[Step]) -> AlignedRun:
    """`steps` are the run's, if any are chosen."""
    if work.cluster:
        numbers = set(chosen.steps or ())
        marked = {step.rank for step in steps if step.number in numbers}
        if not numbers or marked.issuperset(member.rank for member in run.members()):
            job = partial(_select, chosen)
            return gathered(run, [(job, share) for share in shares_of(run)], work)
        # A rank without those steps goes by the others', which its share does not have.
        work.cluster.bring_here(run.assembly.files, work)
    return selection.select(run, chosen, work)


def _select(chosen: Selection, share: AlignedRun, work: Work) -> AlignedRun:
    return selection.select(share, chosen, work)


def select_as_asked(
    run: AlignedRun,
    steps: Container[int] | Literal["typical"] | None,
    between: tuple[int | None, int | None] | None,
    drop: tuple[str, ...],
    min_duration: int,
    work: Work,
) -> AlignedRun:
    """What a user asked for, checked against the run. `between` counts from the run's start."""
    if not run.members():
        raise TracemendError(
            "this run has no timed events to select from. Give a profiler's trace."
        )
    known = [] if steps is None else steps_of(run, work)
    numbers = None if steps is None else selection.step_numbers(known, steps)
    if drop:
        found = each_share(run, work, selection.categories_of, "Selecting")
        selection.check_categories(drop, set().union(*found))
    window = between and selection.window_of(run, *between)
    return select(run, Selection(numbers, window, drop, min_duration), work, known)
