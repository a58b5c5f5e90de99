"""Memory as dumps have it: the CUDA allocator's snapshots, and the profiler's timelines."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from tracemend.analysis.memory.series import (
    CATEGORY,
    MODULE,
    MOST_FAILURES,
    OPERATOR,
    Blocks,
    Failure,
    Holder,
    Owners,
    Series,
    partners,
)
from tracemend.formats import memory_snapshot, memory_timeline, stacks
from tracemend.formats.memory_snapshot import Action, Device
from tracemend.model.clock import Clock, drift
from tracemend.model.summary import FileSummary
from tracemend.model.units import MICROSECOND
from tracemend.query.run import AlignedRun
from tracemend.scan.columns import Array
from tracemend.store.companions import rank_of
from tracemend.store.loading import read_dump

_NAMERS = {OPERATOR: memory_snapshot.operator_of, MODULE: memory_snapshot.module_of}


class MemoryDump(NamedTuple):
    """`rank` is None unless the file's path has one."""

    file: FileSummary
    rank: int | None
    clock: Clock | None

    def series(self) -> list[Series]:
        """Reads the file. One for each device, on the aligned clock if the rank has a trace."""
        if self.file.format == memory_timeline.FORMAT:
            found = [_of_timeline(read_dump(self.file, memory_timeline.read))]
        else:
            devices = read_dump(self.file, memory_snapshot.read).items()
            found = [_of_snapshot(f"cuda:{number}", device) for number, device in devices]
        if clock := self.clock:
            for each in found:
                moved = drift(each.ts - clock.anchor_ns, clock.rate).astype(np.int64)
                each.ts = each.ts + clock.offset_ns + moved
                each.failures = [one._replace(ts=clock.aligned(one.ts)) for one in each.failures]
        return found


def memory_dumps(run: AlignedRun) -> Iterator[MemoryDump]:
    for kind in (memory_snapshot.FORMAT, memory_timeline.FORMAT):
        for file in run.companions(kind):
            rank = rank_of(file)
            if rank is None or all(rank in ranks for ranks in run.choices):
                yield MemoryDump(file, rank, None if rank is None else run.clocks.get(rank))


@dataclass
class _Categories:
    timeline: memory_timeline.Timeline
    kinds: Sequence[str] = (CATEGORY,)

    def held(self, index: int, kind: str) -> list[Holder]:
        category, change = self.timeline.category[: index + 1], self.timeline.change[: index + 1]
        names = enumerate(memory_timeline.CATEGORIES)
        return [Holder(name, int(change[category == code].sum()), None) for code, name in names]


def _of_timeline(timeline: memory_timeline.Timeline) -> Series:
    start = int(timeline.change[: timeline.earlier].sum())
    allocated = np.cumsum(timeline.change)
    return Series("device", timeline.ts, allocated, start=start, ledger=_Categories(timeline))


def _of_snapshot(name: str, device: Device) -> Series:
    """The history may lack its start, so the totals are worked out backwards from the end."""
    history = device.history
    ts = np.maximum.accumulate(_column(each.time_us * MICROSECOND for each in history))
    size, address = _column(a.size for a in history), _column(a.addr for a in history)
    change = size * _column(memory_snapshot.ALLOCATED.get(a.action, 0) for a in history)
    reserved = np.cumsum(size * _column(memory_snapshot.RESERVED.get(a.action, 0) for a in history))
    unrecorded = device.reserved - (int(reserved[-1]) if history else 0)

    events = np.flatnonzero(change)
    alone = events[partners(address[events], change[events], np.zeros(len(events))) < 0]
    lasting = set(address[alone[change[alone] > 0]].tolist())
    older = {place: block for place, block in device.blocks.items() if place not in lasting}
    sizes = {place: block.requested_size or block.size for place, block in older.items()}
    start = sum(sizes.values()) - int(change[alone[change[alone] < 0]].sum())

    # Older blocks that have a stack come first, as allocations, so that they get their names.
    named = [place for place, block in older.items() if block.frames]
    lead = len(named) + 1
    first = ts[0] if history else 0
    ts = np.concatenate([np.full(lead, first), ts])
    change = np.concatenate([_column([0, *(sizes[place] for place in named)]), change])
    address = np.concatenate([_column([-1, *named]), address])
    address[change == 0] = -1
    allocated = np.cumsum(change) + (start - int(change[:lead].sum()))
    reserved = np.concatenate([np.zeros(lead, np.int64), reserved]) + unrecorded
    frames = [None, *(older[place].frames for place in named), *(a.frames for a in history)]

    firsts = _firsts(frames)
    owners: dict[str, Owners] = {
        kind: partial(_owners, cache(partial(_name, namer, frames)), firsts)
        for kind, namer in _NAMERS.items()
    }
    ledger = Blocks(address, change, allocated, np.zeros(len(ts), np.int32), owners)
    sound = bool((reserved >= allocated).all())
    series = Series(name, ts, allocated, reserved if sound else None, start, ledger)
    series.has_history = bool(len(events))
    failed = [i for i, a in enumerate(history) if a.action == memory_snapshot.OUT_OF_MEMORY]
    series.failure_count = len(failed)
    series.failures = [_failure(series, history[i], lead + i) for i in failed[-MOST_FAILURES:]]
    return series


def _failure(series: Series, action: Action, index: int) -> Failure:
    allocated, reserved = (
        None if levels is None else int(levels[index])
        for levels in (series.allocated, series.reserved)
    )
    names = (namer(stacks.frames(action.frames)) for namer in _NAMERS.values())
    ts = int(series.ts[index])
    return Failure(ts, None, action.size, allocated, reserved, action.device_free, *names)


def _column(values: Any) -> Array:
    return np.fromiter(values, np.int64)


def _name(namer: Callable[[list[stacks.Frame]], str | None], frames: list[Any], event: int) -> Any:
    return namer(stacks.frames(frames[event]))


def _firsts(frames: list[Any]) -> Array:
    """For each event, the first with the same stack. A pickle stores such a stack once."""
    _, firsts, codes = np.unique(_column(map(id, frames)), return_index=True, return_inverse=True)
    same: Array = firsts[codes]
    return same


def _owners(
    name: Callable[[int], str | None], firsts: Array, events: Array
) -> tuple[list[str | None], Array]:
    distinct, codes = np.unique(firsts[events], return_inverse=True)
    return [name(event) for event in distinct.tolist()], codes
