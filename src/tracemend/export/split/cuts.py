"""Chooses where to cut, the same for all ranks: between steps, and inside only those too large."""

from dataclasses import dataclass

import numpy as np

from tracemend.export.split.axis import Axis
from tracemend.scan.columns import Array

_SAMPLES_PER_PIECE = 512


@dataclass
class Load:
    """Where one rank's bytes lie: exactly per section, and by sample within them."""

    fixed: int  # in every piece
    by_section: Array
    places: Array
    total: Array  # of the samples before each place, and of all

    @classmethod
    def of(cls, axis: Axis, fixed: int, files: list[tuple[Array, Array]], limit: int) -> Load:
        """`files` has the place and the size of each row."""
        by_section, places, weights = np.zeros(axis.sections), [], []
        spacing = limit // _SAMPLES_PER_PIECE + 1
        for place, size in files:
            by_section += np.bincount(place // axis.width, size, axis.sections)
            # A sample every so many bytes, so that no large row is missed.
            running = size.cumsum(dtype=np.int64)
            rows = np.unique(running.searchsorted(np.arange(0, running[-1], spacing), "right"))
            places.append(place[rows])
            weights.append(np.diff(running[rows], prepend=0))
        every = np.concatenate(places)
        order = np.argsort(every)
        total = np.append(0, np.concatenate(weights)[order].cumsum())
        return cls(fixed, by_section, every[order], total)

    def reach(self, start: int, room: float) -> int | None:
        """The first place after `start` that no longer fits the room."""
        first = self.places.searchsorted(start)
        over = self.total.searchsorted(self.total[first] + room, "right") - 1
        return max(int(self.places[over]), start + 1) if over < len(self.places) else None


def choose_cuts(axis: Axis, loads: list[Load], size: float, by_step: bool) -> list[int]:
    """The place at which each piece starts, and the end of the last."""
    room = np.array([size - load.fixed for load in loads])
    cuts: list[int] = []
    filled = np.full(len(loads), np.inf)
    for section, sizes in enumerate(np.array([load.by_section for load in loads]).T):
        filled += sizes
        if by_step or (filled > room).any():
            cuts.append(section * axis.width)
            filled = sizes.copy()
        if (sizes > room).any():
            cuts += _inside(loads, room, cuts[-1], cuts[-1] + axis.width)
            filled[:] = np.inf
    return [*cuts, axis.sections * axis.width]


def _inside(loads: list[Load], room: Array, start: int, end: int) -> list[int]:
    cuts = [start]
    while True:
        reaches = (load.reach(cuts[-1], each) for load, each in zip(loads, room, strict=True))
        if (cut := min(end if reach is None else reach for reach in reaches)) >= end:
            return cuts[1:]
        cuts.append(cut)
