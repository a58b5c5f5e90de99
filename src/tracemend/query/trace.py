"""One rank's rows as columns on the aligned clock: what analyses and the viewer read."""

import threading
from collections import defaultdict
from collections.abc import Callable, Container
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from tracemend.formats import kineto_names
from tracemend.model.completeness import Completeness, combine_completeness
from tracemend.model.stamp import Stamp, stamps_in
from tracemend.model.summary import Role, Track
from tracemend.model.units import ABSENT
from tracemend.model.work import Work
from tracemend.query import members as raw
from tracemend.query.outline import Outline
from tracemend.query.parts import text_of
from tracemend.query.run import AlignedRun
from tracemend.query.selection import kept_rows
from tracemend.scan.columns import Array, first_places, marked, parse_json
from tracemend.scan.labels import Labels, joined
from tracemend.store.ranks import Member
from tracemend.store.sweeps import nearest, number
lazy from tracemend.query.shares import on_shares, with_context

_ROWS_AT_ONCE = 4_000_000  # of the ranks that are worked on side by side


class Source(NamedTuple):
    """What a file gives: `rows` of it, or all for None, are this `span` of the trace."""

    outline: Outline
    rows: Array | None
    span: slice
    first_track: int
    first_id: int  # of the file's rows in SQL

    def own(self, column: Array) -> Array:
        return column if self.rows is None else column[self.rows]

    def in_file(self, rows: Array) -> Array:
        """Those of the trace's sorted rows that are from here, as rows of the file."""
        start, stop = rows.searchsorted((self.span.start, self.span.stop))
        some: Array = rows[start:stop] - self.span.start
        return some if self.rows is None else self.rows[some]

    def in_trace(self, rows: Array) -> Array:
        """Rows of the file as rows of the trace, or -1."""
        rows = rows.astype(np.int64)
        if self.rows is None:
            return np.where(rows < 0, -1, rows + self.span.start)
        places = self.rows.searchsorted(rows)
        return np.where(np.append(self.rows, -2)[places] == rows, places + self.span.start, -1)


class RankTrace:
    """The selected rows of all of a rank's files, in file order. Columns are read when first used,
    and must not be written to. `name` indexes `names`, `cat` indexes `cats` and `track` indexes
    `tracks`. `ts` and `dur` may be ABSENT; `parent` and `step` are -1 for none."""

    def __init__(
        self, run: AlignedRun, members: list[Member], outlines: list[Outline], work: Work
    ) -> None:
        self.run, self.members, self.rank, self.work = run, members, members[0].rank, work
        self.sources: list[Source] = []
        self.tracks: list[Track] = []
        self._made: dict[object, Any] = {}
        self._making: dict[object, threading.Lock] = {}
        count = 0
        for outline in outlines:
            kept = kept_rows(run, outline, [m for m in members if m.file is outline.file])
            rows = None if kept.all() else np.flatnonzero(kept)
            span = slice(count, count := count + len(kept if rows is None else rows))
            first_id = run.first_ids[id(outline.file)]
            self.sources.append(Source(outline, rows, span, len(self.tracks), first_id))
            self.tracks += outline.file.tracks
        self.names, self.name = self._labels("name")
        cats, self.cat = self._labels("cat")
        self.cats = list(cats)
        self.ph, self.role, self.status, self.step, self.ts, self.dur = (
            _joined([each.own(getattr(each.outline, key)) for each in self.sources])
            for key in ("ph", "role", "status", "step", "ts", "dur")
        )

    def __len__(self) -> int:
        return len(self.ph)

    def once[Result](self, make: Callable[[RankTrace], Result]) -> Result:
        """What several analyses need of this trace, worked out for the first that asks."""
        if make not in self._made:
            with self._making.setdefault(make, threading.Lock()):
                if make not in self._made:
                    self._made[make] = make(self)
        made: Result = self._made[make]
        return made

    @cached_property
    def track(self) -> Array:
        tracks = [each.own(each.outline.track) for each in self.sources]
        moved = zip(tracks, self.sources, strict=True)
        return _joined([own + each.first_track if each.first_track else own for own, each in moved])

    @cached_property
    def parent(self) -> Array:
        """The nearest slice around a row that the selection kept."""
        return _joined([_parents(each) for each in self.sources])

    @cached_property
    def self_dur(self) -> Array:
        """As recorded, so also without the children that a selection left out."""
        return self.column("self_dur")

    @cached_property
    def depth(self) -> Array:
        return self.column("depth")

    @cached_property
    def link(self) -> Array:
        """The correlation of a launch or of GPU work, or ABSENT. It holds within one file."""
        return self.column("link")

    @cached_property
    def is_slice(self) -> Array:
        """For each row, whether it is a slice on a thread or stream, with a start and a length."""
        mask: Array = (self.role == np.uint8(Role.SLICE)) & (self.ts != ABSENT) & (self.dur >= 0)
        return mask

    @cached_property
    def marks(self) -> Array:
        """The `ProfilerStep` slices on the CPU, by time."""
        rows = self.slices(names=kineto_names.steps_among(self.names))
        rows = rows[~self.passing_cats(kineto_names.GPU_MIRROR_CATS)[self.cat[rows]]]
        marks: Array = rows[np.argsort(self.ts[rows], kind="stable")]
        return marks

    @cached_property
    def completeness(self) -> Completeness:
        return combine_completeness(member.segment.completeness for member in self.members)

    @cached_property
    def stamps(self) -> list[Stamp]:
        """Of the selections that made the files, and of those made while reading."""
        earlier = (stamps_in(each.outline.file.metadata) for each in self.sources)
        return [stamp for own in earlier for stamp in own] + self.run.stamps

    def column(self, name: str, rows: Array | None = None) -> Array:
        """A further column of the cache, such as `lane`, for all rows or for some sorted ones."""
        chosen = [
            (each, each.rows if rows is None else each.in_file(rows)) for each in self.sources
        ]
        return _joined([each.outline.column(name, some, self.work) for each, some in chosen])

    def end(self, rows: Array) -> Array:
        ends: Array = np.maximum(self.dur.take(rows), 0)
        ends += self.ts.take(rows)
        return ends

    def passing_cats(self, cats: Container[str]) -> Array:
        return np.array([each is not None and each in cats for each in self.cats], bool)

    def in_cats(self, cats: Container[str]) -> Array:
        """For each row, whether it has one of these categories."""
        return marked(self.passing_cats(cats), self.cat)

    def slices(self, cats: Container[str] | None = None, names: Array | None = None) -> Array:
        """The rows of the slices that have one of these categories, and a name of this mask."""
        tests = [] if cats is None else [(self.passing_cats(cats), self.cat)]
        tests += [] if names is None else [(names, self.name)]
        if not all(passing.any() for passing, _ in tests):
            return np.zeros(0, np.int64)
        mask = self.is_slice
        for passing, column in tests:
            mask = mask & marked(passing, column)
        return np.flatnonzero(mask)

    def enclosing(self, wanted: Array) -> Array:
        """For each row, itself or the nearest slice around it for which `wanted` holds, or -1."""
        return nearest(self.parent, wanted.view(np.uint8))

    def source_of(self, rows: Array) -> Array:
        """Each row's index in `sources`."""
        return np.searchsorted([each.span.stop for each in self.sources], rows, "right")

    def ids(self, rows: Array) -> Array:
        """The `id` that sorted rows have in SQL."""
        return _joined([each.in_file(rows) + each.first_id for each in self.sources])

    def integers(self, rows: Array, keys: list[str]) -> Array:
        """A line per key: the whole number in the args of each of these sorted rows, or ABSENT."""
        found = self.read_args(rows, lambda args, some: raw.integers(text_of(args), some, keys))
        return np.concatenate([np.zeros((len(keys), 0), np.int64), *found], axis=1)

    def values(
        self, rows: Array, keys: list[str], make: Callable[[Any], Any] = tuple
    ) -> tuple[Array, list[Any]]:
        """For args that many of these sorted rows share, such as shapes: each row's index in a
        list of what `make` gives for distinct tuples, of each key's parsed value or None."""

        spelled: dict[int, tuple[bytes, ...]] = {}  # by fingerprint

        def read(args: Any, some: Array) -> Array:
            column = text_of(args)
            where, text = raw.spans(column, some, keys), column[1].data
            prints = raw.fingerprints(column, where)
            firsts = _distinct(prints)[1]
            spans = where[:, firsts].swapaxes(0, 1).tolist()
            for own, each in zip(spans, prints[firsts].tolist(), strict=True):
                if each not in spelled:
                    spelled[each] = tuple([text[a:b].tobytes() for a, b in own])
            return prints

        prints = np.concatenate([np.zeros(0, np.int64), *self.read_args(rows, read)])
        codes, firsts = _distinct(prints)
        return codes, [_parsed(spelled[each], make) for each in prints[firsts].tolist()]

    def read_args(self, rows: Array, read: Callable[[Any, Array], Any]) -> list[Any]:
        """Calls `read` with each chunk's Arrow array of args, and its share of the sorted rows."""
        rows = rows.astype(np.int64, copy=False)
        chunks = (e.outline.read_args(e.in_file(rows), read, self.work) for e in self.sources)
        return [result for results in chunks for result in results]

    def _labels(self, key: str) -> tuple[Labels, Array]:
        own = ((each.outline, each.own(getattr(each.outline, key))) for each in self.sources)
        return joined([(getattr(outline, f"{key}s"), column) for outline, column in own])


def each_rank[Result](
    run: AlignedRun, work: Work, job: Callable[[RankTrace], Result], stage: str
) -> dict[int, Result]:
    """Runs a job on each rank that has events. Only a few traces are in memory at once."""
    if work.cluster:
        calls: Any = [
            (lambda run, work: each_rank(run, work, job, stage), s) for s in with_context(run)
        ]
        found = [each for own in on_shares(calls, work, stage) for each in own.items()]
        return dict(sorted(found, key=lambda each: each[0]))
    by_rank: dict[int, list[Member]] = defaultdict(list)
    for member in run.members():
        by_rank[member.rank].append(member)

    def outline(member: Member) -> Outline:
        file = member.file
        if len(file.segments) == 1:
            return Outline(run, file, work)
        # The ranks of a merged file share one.
        return run.indexes.get((id(file),), file.events, lambda: Outline(run, file, work))

    def attempt(members: list[Member]) -> Result:
        outlines = [outline(each) for each in {id(m.file): m for m in members}.values()]
        result = job(RankTrace(run, members, outlines, work))
        work.advance(1)
        return result

    work.begin(stage, len(by_rank))
    largest = max((sum(m.segment.events for m in each) for each in by_rank.values()), default=1)
    at_once = max(1, min(work.threads, _ROWS_AT_ONCE * (1 + work.threads // 8) // largest))
    return dict(zip(by_rank, work.per_file(attempt, list(by_rank.values()), at_once), strict=True))


def _distinct(values: Array) -> tuple[Array, Array]:
    """A number for each value, and where each number first appears."""
    codes = number(values, np.zeros(len(values), np.int64))
    return codes, first_places(codes)


@lru_cache(4096)  # ranks repeat each other
def _parsed(texts: tuple[bytes, ...], make: Callable[[Any], Any]) -> Any:
    return make(tuple(parse_json(text) if text else None for text in texts))


def _joined(columns: list[Array]) -> Array:
    return columns[0] if len(columns) == 1 else np.concatenate(columns)


def _parents(source: Source) -> Array:
    parent = source.outline.parent
    if source.rows is not None:
        kept = np.zeros(len(parent), np.uint8)
        kept[source.rows] = 1
        own, kept_above = parent[source.rows], nearest(parent, kept)
        above = np.where(own < 0, -1, kept_above[own])
        parent = np.where(above < 0, -1, source.rows.searchsorted(above)).astype(np.int32)
    return np.where(parent < 0, parent, parent + source.span.start) if source.span.start else parent
