"""One axis for all ranks, on which a run is cut: its steps end to end, and time within each.

A row lies in the step that it belongs to, so a kernel stays with its launch however late it runs.
What lies between two steps goes with the first.
"""

from collections.abc import Iterable
from copy import copy

import numpy as np

from tracemend.model.units import ABSENT
from tracemend.query.outline import Outline
from tracemend.query.selection import Step
from tracemend.scan.columns import Array

_BATCH = 1 << 18


class Axis:
    """A section is a step, or the whole of a run without steps. Each is `width` places long."""

    def __init__(self, steps: list[Step], start: int, end: int) -> None:
        self.numbers = sorted({step.number for step in steps})
        self.sections = max(len(self.numbers), 1)
        self._steps, self._start, self.end = sorted(steps, key=lambda s: s.start), start, end
        self._of_rank: dict[int, list[Step]] = {}
        for step in self._steps:
            self._of_rank.setdefault(step.rank, []).append(step)
        self._unit = (end - start) * self.sections // 2**62 + 1
        self.width = (end - start) // self._unit + 1

    def of_ranks(self, ranks: Iterable[int]) -> Axis:
        """The same axis, with only the steps that these ranks go by."""
        axis = copy(self)
        axis._of_rank = {rank: self._of_rank.get(rank, self._steps) for rank in ranks}
        axis._steps = []
        return axis

    def places(self, outline: Outline, rank: int) -> Array:
        """Of all rows of a file, taken as that rank's."""
        steps = self._of_rank.get(rank, self._steps)
        starts = np.array([step.start for step in steps], np.int64)
        known = np.array(self.numbers or [-1], np.int32)
        latest = known.searchsorted([step.number for step in steps[:1] + steps] or [-1])
        places = np.empty(len(outline), np.int64)
        for first in range(0, len(outline), _BATCH):
            span = slice(first, first + _BATCH)
            ts, step = outline.ts[span], outline.step[span]
            section = known.searchsorted(step).clip(0, len(known) - 1)
            outside = np.flatnonzero(known[section] != step)
            section[outside] = latest[starts.searchsorted(ts[outside], "right")]
            elapsed = np.where(ts == ABSENT, self._start, ts).clip(self._start, self.end)
            elapsed -= self._start
            places[span] = section * self.width + (
                elapsed // self._unit if self._unit > 1 else elapsed
            )
        return places

    def time(self, place: int) -> int | None:
        """On the aligned clock. None at the start of a section, which differs between ranks."""
        return self._start + place % self.width * self._unit if place % self.width else None

    def steps(self, first: int, end: int) -> list[int]:
        """Those with a place from `first` and before `end`."""
        return self.numbers[first // self.width : (end - 1) // self.width + 1]
