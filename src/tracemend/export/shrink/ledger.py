"""What each row costs in JSON and what it is worth, summed in the ways that a plan asks."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from tracemend.export.shrink.worth import ARGS, BEFORE_STEPS, ESSENTIAL, grades
from tracemend.export.trace_json import row_sizes, size_without_rows
from tracemend.formats import kineto_detail
from tracemend.model.stamp import Stamp
from tracemend.model.work import Work
from tracemend.query.outline import Outline
from tracemend.query.run import AlignedRun, Pruning
from tracemend.query.selection import indexes, kept_rows, narrowed
from tracemend.query.shares import gathered, on_shares, shares_of
from tracemend.scan.columns import Array

PRUNING = Pruning(kineto_detail.REDUNDANT_ARGS, kineto_detail.REDUNDANT_IF_BLANK)

_BATCH = 1 << 18
_GRADES = ESSENTIAL + 1
_STAMP_ROOM = 1000


class Costs(NamedTuple):
    """`sizes` has a line of bytes per output, and a column per grade."""

    sizes: Array
    events: Array  # per grade
    fixed: Array  # per output

    def largest(self, cut: int) -> int:
        return int((self.sizes[:, cut:].sum(1) + self.fixed).max())

    def first_fit(self, limit: int, deepest: int) -> int | None:
        return next((cut for cut in range(deepest + 1) if self.largest(cut) <= limit), None)


class _Batch(NamedTuple):
    """A row that is not written has no size."""

    outline: Outline
    span: slice
    output: Array
    grade: Array
    size: Array  # without the redundant args
    saved: Array  # which took this much


class Ledger:
    """Its methods take the run that it was made of, or a selection from that."""

    def __init__(self, run: AlignedRun, per_rank: bool, work: Work) -> None:
        self._run, self._work = run, work
        ranks = sorted({member.rank for member in run.members()})
        self._ranks = ranks if per_rank else None

    @cached_property
    def _sizes(self) -> dict[int, Array]:
        run, sizes = replace(self._run, pruning=PRUNING), dict[int, Array]()
        for share in shares_of(run) if self._ranks else [run]:
            sizes |= row_sizes(share, self._work)
        return sizes

    @cached_property
    def _grades(self) -> dict[int, Array]:
        return {
            id(index.outline.file): grades(index, kept_rows(self._run, index.outline, members))
            for index, members in indexes(self._run, self._work)
        }

    def outputs(self, run: AlignedRun) -> list[AlignedRun]:
        return [run.of_ranks([rank]) for rank in self._ranks] if self._ranks else [run]

    def cut(self, run: AlignedRun, cut: int, stamp: Stamp) -> AlignedRun:
        worth = self._grades
        return narrowed(
            run,
            lambda index, _, kept: kept & (worth[id(index.outline.file)] >= cut),
            stamp,
            self._work,
        )

    def costs(self, run: AlignedRun) -> Costs:
        fixed = np.array([size_without_rows(each) + _STAMP_ROOM for each in self.outputs(run)])
        sizes, events = np.zeros((len(fixed), _GRADES)), np.zeros(_GRADES)
        for batch in self._batches(run):
            slot = batch.output * _GRADES + batch.grade
            sizes += np.bincount(slot, batch.size, sizes.size).reshape(sizes.shape)
            sizes[:, ARGS.first] += np.bincount(batch.output, batch.saved, len(fixed))
            events += np.bincount(batch.grade, batch.size > 0, _GRADES)
        return Costs(sizes.astype(np.int64), events.astype(np.int64), fixed)

    def by_step(self, run: AlignedRun, steps: list[int]) -> Array:
        """For each output, the bytes of each of these steps once its detail is gone."""
        order, sizes = np.argsort(steps), np.zeros((len(self._ranks or [0]), len(steps)))
        known = np.array(steps)[order]
        for batch in self._batches(run):
            step = batch.outline.step[batch.span]
            place = known[:-1].searchsorted(step)
            size = batch.size * ((batch.grade >= BEFORE_STEPS) & (known[place] == step))
            slot = batch.output * len(steps) + order[place]
            sizes += np.bincount(slot, size, sizes.size).reshape(sizes.shape)
        return sizes

    def by_category(self, run: AlignedRun, cut: int) -> tuple[Counter[str], Counter[str]]:
        """The events and the bytes that a cut keeps."""
        events: Counter[str] = Counter()
        sizes: Counter[str] = Counter()
        for batch in self._batches(run):
            size = batch.size * (batch.grade >= cut) if cut else batch.size + batch.saved
            cat, labels = batch.outline.cat[batch.span], batch.outline.cats
            for total, weights in ((events, size > 0), (sizes, size)):
                sums = np.bincount(cat, weights)
                for number in np.flatnonzero(sums):
                    total[labels[number] or ""] += int(sums[number])
        return events, sizes

    def _batches(self, run: AlignedRun) -> Iterator[_Batch]:
        place = {rank: number for number, rank in enumerate(self._ranks or ())}
        sizes, worth = self._sizes, self._grades
        for index, members in indexes(run, self._work):
            outline, key = index.outline, id(index.outline.file)
            of_segment = np.zeros(len(outline.file.segments), np.intp)
            for member in members:
                of_segment[member.index] = place.get(member.rank, 0)
            of_track, kept = of_segment[outline.segment_of_track], run.kept.get(key)
            for start in range(0, len(outline), _BATCH):
                span = slice(start, start + _BATCH)
                if kept is None or kept[span].any():
                    size, saved = sizes[key][:, span] * (kept is None or kept[span])
                    output = of_track.take(outline.track[span])
                    yield _Batch(outline, span, output, worth[key][span], size, saved)


class SharedLedger(Ledger):
    """For a file per rank, on a cluster: each share has a ledger on its worker."""

    def cut(self, run: AlignedRun, cut: int, stamp: Stamp) -> AlignedRun:
        return gathered(run, self._calls(Ledger.cut, run, cut, stamp), self._work)

    def costs(self, run: AlignedRun) -> Costs:
        sizes, events, fixed = zip(*self._ask(Ledger.costs, run), strict=True)
        return Costs(np.concatenate(sizes), np.sum(events, 0), np.concatenate(fixed))

    def by_step(self, run: AlignedRun, steps: list[int]) -> Array:
        return np.concatenate(self._ask(Ledger.by_step, run, steps))

    def by_category(self, run: AlignedRun, cut: int) -> tuple[Counter[str], Counter[str]]:
        events, sizes = zip(*self._ask(Ledger.by_category, run, cut), strict=True)
        return sum(events, Counter()), sum(sizes, Counter())

    def _ask(self, method: Callable[..., Any], run: AlignedRun, *more: object) -> list[Any]:
        return list(on_shares(self._calls(method, run, *more), self._work, "Measuring"))

    def _calls(self, method: Callable[..., Any], run: AlignedRun, *more: object) -> list[Any]:
        pairs = zip(shares_of(self._run), shares_of(run), strict=True)
        return [(partial(_answer, method, more), *pair) for pair in pairs]


def _answer(
    method: Callable[..., Any],
    more: tuple[object, ...],
    share: AlignedRun,
    selected: AlignedRun,
    work: Work,
) -> Any:
    return method(Ledger(share, True, work), selected, *more)
