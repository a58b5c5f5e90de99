"""A file's rows without their raw texts, on the aligned clock: what a selection decides on."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from tracemend.formats import kineto_names
from tracemend.model.clock import drift
from tracemend.model.summary import FileSummary, Part, Role
from tracemend.model.units import ABSENT
from tracemend.model.work import Work
from tracemend.query import parts
from tracemend.query.run import AlignedRun
from tracemend.scan.columns import Array, marked
from tracemend.scan.labels import Labels
from tracemend.store.arrays import numbers
from tracemend.store.tables import NAME_NUMBER, read_names

_COLUMNS = dict.fromkeys(("ph", "flags", "role", "status"), "uint8")
_COLUMNS |= dict.fromkeys(("name", "cat", "track", "step", "parent", "ref"), "int32")
_COLUMNS |= dict.fromkeys(("ts", "dur"), "int64")
_STORED = {*_COLUMNS, NAME_NUMBER} - {"name"}
_BLOCK = 4096


class Outline:
    """Each of _COLUMNS is an array with an entry per row. `name` and `cat` index the labels."""

    ph: Array
    flags: Array
    role: Array
    status: Array
    name: Array
    cat: Array
    track: Array
    step: Array
    parent: Array
    ref: Array
    ts: Array
    dur: Array

    def __init__(self, run: AlignedRun, file: FileSummary, work: Work) -> None:
        self.file = file
        self.segment_of_track = np.array([track.segment for track in file.tracks], np.int32)
        whole = {name: np.empty(file.events, kind) for name, kind in _COLUMNS.items()}
        vars(self).update(whole)
        self.names = read_names(file)
        lines = np.zeros((2, len(file.segments)), np.int64)
        rates, step_offsets = np.zeros(len(file.segments)), np.zeros(len(file.segments), np.int32)
        for member in (run.whole or run).members():
            if member.file is file:
                *lines[:, member.index], rates[member.index] = (run.whole or run).line(member)
                step_offsets[member.index] = member.step_offset

        def read(job: tuple[Part, slice]) -> tuple[slice, parts.Cats]:
            part, span = job
            rows, cats = parts.read_rows(Path(file.folder, part.name), _STORED)
            rows["name"] = rows.pop(NAME_NUMBER)
            for name, values in rows.items():
                whole[name][span] = values
            self._align(span, lines[0], lines[1], rates)
            if step_offsets.any():
                self.step[span] += step_offsets[self.segment(span)] * (self.step[span] >= 0)
            return span, cats

        known: dict[str | None, int] = {}
        for span, cats in work.in_order(read, self._parts()):
            renumbered = [known.setdefault(cat, len(known)) for cat in cats]
            self.cat[span] = np.array(renumbered, np.int32).take(self.cat[span])
        self.cats = Labels.of(known)

    def __len__(self) -> int:
        return len(self.ph)

    def segment(self, rows: Array | slice) -> Array:
        segments: Array = self.segment_of_track.take(self.track[rows])
        return segments

    def rows_named(self, names: Array) -> Array:
        """The rows whose name is in a mask of the names."""
        return np.flatnonzero(marked(names, self.name))

    def rows_in(self, cats: Iterable[str]) -> Array:
        return np.flatnonzero(marked(self.cats.equal(*cats), self.cat))

    def end(self, rows: Array | slice) -> Array:
        ts, dur = self.ts[rows], self.dur[rows]
        ends: Array = np.maximum(dur, 0)
        ends += ts
        return ends

    @cached_property
    def metadata(self) -> Array:
        return np.flatnonzero(self.ph == ord("M"))

    @cached_property
    def marks(self) -> Array:
        """The rows that mark steps."""
        rows = self.rows_named(kineto_names.steps_among(self.names))
        mirror = self.cats.equal(*kineto_names.GPU_MIRROR_CATS)[self.cat[rows]]
        marks: Array = rows[~mirror & (self.role[rows] == Role.SLICE) & (self.ts[rows] != ABSENT)]
        return marks

    def in_steps(self, steps: Array) -> Array:
        """The rows of these steps, which are sorted."""
        lowest, highest = self._step_bounds
        rows = self._of_blocks(steps.searchsorted(lowest) < steps.searchsorted(highest, "right"))
        return np.concatenate([each[np.isin(self.step[each], steps)] for each in rows])

    def in_window(self, start: int, end: int) -> Array:
        """The rows that start from `start` and before `end`, or that are running at `start`."""
        first, last = self._time_bounds
        found = []
        for rows in self._of_blocks((first < end) & (last >= start)):
            ts = self.ts[rows]
            found.append(rows[(ts < end) & ((ts >= start) | (self.end(rows) > start))])
        return np.concatenate(found)

    def column(self, name: str, rows: Array | None, work: Work) -> Array:
        """A further column of whole numbers, for some sorted rows or for all."""

        def read(job: tuple[Part, slice]) -> Array:
            part, span = job
            some = slice(None) if rows is None else _within(rows, span)
            if not isinstance(some, slice) and not len(some):
                return np.zeros(0, np.int8)
            values: Array = parts.read_rows(Path(self.file.folder, part.name), {name})[0][name]
            return values[some]

        return np.concatenate(list(work.in_order(read, self._parts())))

    def read_args(self, rows: Array, read: Callable[[Any, Array], Any], work: Work) -> list[Any]:
        """Calls `read` with each chunk's Arrow array of args, and its share of the sorted rows."""
        names = [name for part in self.file.parts for name in part.texts]
        spans = _spans([count for part in self.file.parts for count in part.text_rows])
        jobs = [(name, _within(rows, span)) for name, span in zip(names, spans, strict=True)]

        def run(job: tuple[str, Array]) -> Any:
            args = parts.read_columns(Path(self.file.folder, job[0]), {"args"})["args"]
            return read(args, job[1])

        return list(work.in_order(run, (job for job in jobs if len(job[1]))))

    def slice_args(self, rows: Array) -> list[str | None]:
        """For sorted rows, the args of a begin joined with its end's, where that has any."""
        found: list[str | None] = []
        for part, span in self._parts():
            if len(some := _within(rows, span)):
                path = Path(self.file.folder, part.name)
                args = parts.read_columns(path, {"slice_args"})["slice_args"]
                found += args.take(numbers(some)).tolist()
        return found

    def _parts(self) -> Iterator[tuple[Part, slice]]:
        spans = _spans([part.rows for part in self.file.parts])
        return (job for job in zip(self.file.parts, spans, strict=True) if job[0].rows)

    def _align(self, span: slice, shift: Array, anchor: Array, rate: Array) -> None:
        ts, dur = self.ts[span], self.dur[span]
        segment = self.segment(span) if len(shift) > 1 else 0
        timed, moved = ts != ABSENT, shift[segment]
        if rate.any():
            elapsed, lasting = np.where(timed, ts - anchor[segment], 0), timed & (dur != ABSENT)
            at_start = drift(elapsed, rate[segment]).astype(np.int64)
            dur += drift(elapsed + dur * lasting, rate[segment]).astype(np.int64) - at_start
            moved = moved + at_start
        np.add(ts, moved, out=ts, where=timed)

    # Files come in long sorted runs. The bounds of each block of rows let a selection skip most
    # blocks, so that a small piece costs little however large its file is.

    @cached_property
    def _step_bounds(self) -> tuple[Array, Array]:
        starts = np.arange(0, len(self), _BLOCK)
        return np.minimum.reduceat(self.step, starts), np.maximum.reduceat(self.step, starts)

    @cached_property
    def _time_bounds(self) -> tuple[Array, Array]:
        starts = np.arange(0, len(self), _BLOCK)
        first = np.minimum.reduceat(self.ts, starts)
        return first, np.maximum.reduceat(self.end(slice(None)), starts)

    def _of_blocks(self, chosen: Array) -> Iterator[Array]:
        """The rows of the chosen blocks, in at least one batch."""
        blocks = np.flatnonzero(chosen)
        for some in np.array_split(blocks, len(blocks) // 64 + 1):
            rows = (some[:, None] * _BLOCK + np.arange(_BLOCK)).ravel()
            yield rows[: rows.searchsorted(len(self))]


def _spans(counts: list[int]) -> list[slice]:
    starts = accumulate(counts, initial=0)
    return [slice(start, start + count) for start, count in zip(starts, counts, strict=False)]


def _within(rows: Array, span: slice) -> Array:
    some: Array = rows[rows.searchsorted(span.start) : rows.searchsorted(span.stop)] - span.start
    return some
