"""What each piece holds: its own rows, and those that make it a complete trace."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tracemend.export.drawn_rows import is_naming
from tracemend.export.split.axis import Axis
from tracemend.formats import kineto_names
from tracemend.model.stamp import Piece, Stamp
from tracemend.model.summary import Role
from tracemend.model.units import ABSENT
from tracemend.model.work import Work
from tracemend.query.outline import Outline
from tracemend.query.run import AlignedRun
from tracemend.query.selection import Index, indexes, kept_rows
from tracemend.scan.columns import Array
from tracemend.store.ranks import Member

_ON_GPU = kineto_names.GPU_CATS | kineto_names.GPU_MIRROR_CATS


class _File:
    """A file's rows by piece. Those that the run lacks are in none."""

    def __init__(
        self, run: AlignedRun, index: Index, members: list[Member], axis: Axis, cuts: list[int]
    ) -> None:
        self.index, self.members, self.outline = index, members, index.outline
        self.kept = kept_rows(run, self.outline, members)
        places, small = axis.places(self.outline, members[0].rank), np.min_scalar_type(~len(cuts))
        self.piece = np.array(cuts).searchsorted(places, "right").astype(small) - 1
        self.piece[~self.kept] = self.piece[self.outline.metadata] = -1
        self._lacking = np.zeros(0, np.intp) if self.kept.all() else ~self.kept
        self._twins = _with_twin(self.outline, index.ties.holders)
        # The writer has its own names of tracks, and need not read those rows for every piece.
        rows = self.outline.metadata[self.kept[self.outline.metadata]]
        names, roles = self.outline.names.take(self.outline.name[rows]), self.outline.role[rows]
        naming = is_naming(names, roles)
        self._metadata, self.naming_events = rows[~naming], int(naming.sum())

    def rows(self, number: int, start: int, steps: list[int]) -> Array:
        """`start` is the time at which the piece begins."""
        outline = self.outline
        mask: Array = self.piece == number
        running = outline.in_window(start, start + 1)
        running = running[(self.piece[running] < number) & (outline.role[running] != Role.POINT)]
        # What earlier steps launched stays with them, and so do their marks.
        stays = outline.cats.equal(*_ON_GPU)[outline.cat[running]]
        stays |= np.isin(running, outline.marks)
        mask[running[~stays | np.isin(outline.step[running], [-1, *steps])]] = True
        mask[outline.marks[np.isin(outline.step[outline.marks], steps)]] = True
        mask[self._lacking] = False
        self.index.ties.complete(mask)
        twins = self._twins[mask[self._twins]]
        while len(twins):
            mask[parents := outline.parent[twins]] = True
            twins = _with_twin(outline, parents)
        mask[self._metadata] = True
        for series in (self.index.memory, self.index.counters):
            for member in self.members:
                mask[series.in_force(member.index, np.array([start]))] = True
        mask[self._lacking] = False
        return mask


def _with_twin(outline: Outline, rows: Array) -> Array:
    """Of two slices with the same times, the first written is the parent. So a slice that a flow
    brings along must not come without it."""
    rows = rows[outline.parent[rows] >= 0]
    parents = outline.parent[rows]
    same = (outline.ts[parents] == outline.ts[rows]) & (outline.dur[parents] == outline.dur[rows])
    twins: Array = rows[same]
    return twins


def pieces_of(
    run: AlignedRun, axis: Axis, cuts: list[int], split: str, work: Work
) -> Iterator[tuple[int, AlignedRun]]:
    """The pieces of a run of one rank, from its first to its last, each with its number."""
    if len(cuts) == 2:
        yield 0, run
        return
    files = [_File(run, index, members, axis, cuts) for index, members in indexes(run, work)]
    begins = np.full(len(cuts), np.iinfo(np.int64).max)
    counts = np.zeros(len(cuts), np.int64)
    for file in files:  # the last entry takes the rows without a piece
        np.minimum.at(begins, np.where(file.outline.ts == ABSENT, -1, file.piece), file.outline.ts)
        np.add.at(counts, file.piece, 1)
    held = np.flatnonzero(counts[:-1]).tolist() or [0]
    if len(held) == 1:
        yield held[0], run
        return
    events = sum(int(np.count_nonzero(file.kept)) - file.naming_events for file in files)
    for number, (first, end) in list(enumerate(pairwise(cuts)))[held[0] : held[-1] + 1]:
        steps, since, until = axis.steps(first, end), axis.time(first), axis.time(end)
        start = min(since or int(begins[number]), 2**62)
        kept = {id(file.outline.file): file.rows(number, start, steps) for file in files}
        stamp = Stamp(
            events - sum(int(np.count_nonzero(mask)) for mask in kept.values()),
            steps=steps or None,
            between_ns=(start, until or axis.end + 1) if since or until else None,
        )
        piece = Piece(split, number - held[0], held[-1] + 1 - held[0])
        yield number, replace(run, kept=kept, stamps=[*run.stamps, stamp], piece=piece)
