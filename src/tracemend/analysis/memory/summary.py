"""What the report keeps of each device."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tracemend.analysis.gaps import Need, lack
from tracemend.analysis.memory.dumped import MemoryDump
from tracemend.analysis.memory.growth import Growth, growth_of
from tracemend.analysis.memory.recorded import NEEDS, series_of
from tracemend.analysis.memory.series import (
    CATEGORY,
    EARLIER,
    MODULE,
    OPERATOR,
    UNEXPLAINED,
    Failure,
    Holder,
    Series,
)
from tracemend.formats import kineto_memory
from tracemend.model.units import plural
from tracemend.query.trace import RankTrace

MEMORY, GROWTH, FAILURES = "memory", "memory_growth", "out_of_memory"
PEAKS = {OPERATOR: "peak_operators", MODULE: "peak_modules", CATEGORY: "peak_categories"}

_MOST_HOLDERS = 50


class Peak(NamedTuple):
    bytes: int
    ts: int
    step: int | None
    reserved: int | None  # the most at any time
    holders: dict[str, list[Holder]]


@dataclass
class Usage:
    """`file` is the dump, if it is not from the rank's trace."""

    device: str
    capacity: int | None
    start: int | None
    failures: list[Failure]
    failure_count: int
    last_ts: int | None
    end: int | None = None
    peak: Peak | None = None
    growth: Growth | None = None
    rank: int | None = None
    file: str | None = None
    aligned: bool = True  # whether its times are on the run's clock
    partial: bool = False  # so that no failure seen does not mean that there was none


@dataclass
class Summary:
    """`withheld` gives a reason for each section that lacks figures."""

    devices: list[Usage] = field(default_factory=list)
    withheld: dict[str, str] = field(default_factory=dict)


def of_trace(trace: RankTrace) -> Summary:
    no_peak, no_events = lack(trace, Need.MEMORY_PEAK), lack(trace, Need.MEMORY)
    # Not through `once`: a series refers to its trace, which would then outlive its turn.
    found, summary = series_of(trace), Summary()
    asked = any(f'"{kineto_memory.FLAG}"' in each.outline.file.metadata for each in trace.sources)
    if no_peak and (found or asked):
        summary.withheld[MEMORY] = no_peak
    for series in found:
        usage = _usage(series)
        usage.partial = bool(no_peak)
        summary.devices.append(usage)
        if no_peak or not len(series.ts):
            continue
        if series.allocated is None:
            summary.withheld[MEMORY] = series.no_totals_reason
            continue
        usage.peak = _peak(series)
        reasons = {PEAKS[kind]: lack(trace, needs) for kind, needs in NEEDS.items()}
        if not series.ledger:
            reasons = dict.fromkeys(reasons, "some events lack their address or size")
        reasons[GROWTH] = no_events
        summary.withheld |= {section: reason for section, reason in reasons.items() if reason}
        if not no_events:
            usage.end, usage.growth = int(series.allocated[-1]), growth_of(series)
    return summary


def of_dump(dump: MemoryDump) -> Summary:
    summary = Summary()
    for series in dump.series():
        usage = _usage(series)
        usage.file, usage.aligned = dump.file.path, dump.clock is not None
        summary.devices.append(usage)
        if series.allocated is not None and len(series.allocated):
            usage.end = int(series.allocated[-1])
            if series.has_history:
                usage.peak = _peak(series)
            else:
                usage.start = None
                summary.withheld[MEMORY] = (
                    "a snapshot has no history, and so no peak (call "
                    "torch.cuda.memory._record_memory_history() first)"
                )
    return summary


def _usage(series: Series) -> Usage:
    last = int(series.ts[-1]) if len(series.ts) else None
    failures = series.failures, series.failure_count
    return Usage(series.device, series.capacity, series.start, *failures, last)


def _peak(series: Series) -> Peak:
    assert series.allocated is not None
    index = int(series.allocated.argmax())
    step = -1 if series.step is None else int(series.step[index])
    reserved = None if series.reserved is None else int(series.reserved.max())
    holders = {kind: _folded(series.live(index, kind)) for kind in PEAKS}
    if not any(each.name and each.blocks for each in holders[MODULE]):
        holders[MODULE] = []  # none was recorded
    size, ts = int(series.allocated[index]), int(series.ts[index])
    return Peak(size, ts, step if step >= 0 else None, reserved, holders)


def _folded(holders: list[Holder]) -> list[Holder]:
    small = [each for each in holders[_MOST_HOLDERS:] if each.name not in (EARLIER, UNEXPLAINED)]
    if len(small) < 2:
        return holders
    size, blocks = sum(each.bytes for each in small), sum(each.blocks or 0 for each in small)
    special = [each for each in holders[_MOST_HOLDERS:] if each.blocks is None]
    rest = Holder(f"({plural(len(small), 'other')})", size, blocks)
    return [*holders[:_MOST_HOLDERS], *special, rest]
