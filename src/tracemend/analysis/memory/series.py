"""A device's memory over time, and what holds it at any moment, whatever it was read from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from tracemend.scan.columns import Array
from tracemend.store.sweeps import number, pair

OPERATOR, MODULE, CATEGORY = "operator", "module", "category"
EARLIER = "(before the recording)"
UNEXPLAINED = "(in the total, but in no event)"
MOST_FAILURES = 100

type Owners = Callable[[Array], tuple[Sequence[str | None], Array]]
"""Given events, some names, and each event's index in them. -1 and None stand for no name."""


class Holder(NamedTuple):
    name: str | None
    bytes: int
    blocks: int | None


class Failure(NamedTuple):
    """A request that could not be met. `free` is what the device had left."""

    ts: int
    step: int | None
    requested: int | None
    allocated: int | None
    reserved: int | None
    free: int | None
    operator: str | None
    module: str | None


class Ledger(Protocol):
    @property
    def kinds(self) -> Sequence[str]: ...

    def held(self, index: int, kind: str) -> list[Holder]:
        """After the event with this index. The bytes add up to what is allocated then."""


@dataclass
class Series:
    """The arrays have an entry per event, sorted by `ts`: the levels hold from it to the next.

    `allocated` is None where the events state no totals, `reserved` where the allocator keeps none,
    and `ledger` where blocks cannot be followed. Events that share a `stretch` were recorded
    without a break. `failures` has the last MOST_FAILURES of `failure_count`.
    """

    device: str
    ts: Array
    allocated: Array | None
    reserved: Array | None = None
    start: int | None = None  # allocated before the first event
    ledger: Ledger | None = None
    step: Array | None = None
    stretch: Array | None = None
    failures: list[Failure] = field(default_factory=list)
    failure_count: int = 0
    capacity: int | None = None
    has_history: bool = True
    no_totals_reason: str = "the events state no totals, as in traces from 2021"

    def index_at(self, ts: int) -> int:
        """The last event up to a time, or -1."""
        return int(self.ts.searchsorted(ts, "right")) - 1

    def live(self, index: int, kind: str) -> list[Holder]:
        """What is held after an event, by OPERATOR, MODULE or CATEGORY, the largest first."""
        if index < 0 or not self.ledger or kind not in self.ledger.kinds:
            return []
        holders = (each for each in self.ledger.held(index, kind) if each.bytes)
        return sorted(holders, key=lambda each: -each.bytes)


@dataclass
class Blocks:
    """Follows each block from its allocation to its free, within a stretch."""

    address: Array
    change: Array
    allocated: Array
    stretch: Array
    owners: dict[str, Owners]
    may_miss_frees: bool = False

    @property
    def kinds(self) -> list[str]:
        return list(self.owners)

    def held(self, index: int, kind: str) -> list[Holder]:
        first = int(self.stretch.searchsorted(self.stretch[index]))
        span = slice(first, index + 1)
        partner, change = self._partner[span], self.change[span]
        alone = partner < 0
        events = np.flatnonzero((change > 0) & (alone | (partner > index)))
        names, codes = self.owners[kind](events + first)
        sizes = np.bincount(codes + 1, change[events]).astype(np.int64)
        counts = np.bincount(codes + 1)
        sums: dict[str | None, tuple[int, int]] = {}
        for code in np.flatnonzero(counts).tolist():
            name = names[code - 1] if code else None
            size, count = sums.get(name, (0, 0))
            sums[name] = size + int(sizes[code]), count + int(counts[code])
        freed = int(change[alone & (change < 0)].sum())
        earlier = max(int(self.allocated[first] - change[0]) + freed, 0)
        rest = int(self.allocated[index]) - earlier - int(sizes.sum())
        holders = [Holder(name, size, count) for name, (size, count) in sums.items()]
        return [*holders, Holder(EARLIER, earlier, None), Holder(UNEXPLAINED, rest, None)]

    @cached_property
    def _partner(self) -> Array:
        partner = partners(self.address, self.change, self.stretch)
        if self.may_miss_frees:
            stale, successors = find_missed_frees(self.address, self.change, self.stretch)
            partner[stale] = successors
        return partner


def find_missed_frees(address: Array, change: Array, stretch: Array) -> tuple[Array, Array]:
    """Return the allocations whose address is allocated again without a free, and those events."""
    order = np.lexsort((address, stretch))
    earlier, later = order[:-1], order[1:]
    is_reused = (address[earlier] == address[later]) & (stretch[earlier] == stretch[later])
    is_reused &= (change[earlier] > 0) & (change[later] > 0)
    return earlier[is_reused], later[is_reused]


def partners(address: Array, change: Array, stretch: Array) -> Array:
    """For an allocation its free, and for a free its allocation, or -1."""
    places = number(np.ascontiguousarray(address), stretch.astype(np.int64))
    count = len(change)
    begins = (change > 0).view(np.uint8)
    return pair(begins, np.zeros(count, np.uint8), np.zeros(count, np.int32), places, False)
