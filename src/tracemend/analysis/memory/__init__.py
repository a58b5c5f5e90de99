"""What takes the memory."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tracemend.analysis.answer import Analysis, Answer, Row, Table, Withheld
from tracemend.analysis.memory.dumped import memory_dumps
from tracemend.analysis.memory.summary import (
    FAILURES,
    GROWTH,
    MEMORY,
    PEAKS,
    Summary,
    Usage,
    of_dump,
    of_trace,
)
from tracemend.analysis.memory.verdicts import verdicts
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun


def _combine(by_rank: dict[int, Summary], run: AlignedRun, _: Work) -> Answer:
    summaries: list[tuple[int | None, Summary]] = list(by_rank.items())
    summaries += [(dump.rank, of_dump(dump)) for dump in memory_dumps(run)]
    answer, devices = Answer(), []
    for rank, summary in sorted(summaries, key=lambda pair: (pair[0] is None, pair[0])):
        for usage in summary.devices:
            usage.rank = rank
            devices.append(usage)
        for section, reason in summary.withheld.items():
            if rank is not None:
                answer.withhold(section, rank, reason)
            elif (unranked := Withheld(section, [], reason)) not in answer.withheld:
                answer.withheld.append(unranked)

    def add(name: str, title: str, rows_of: Callable[[Usage], Iterator[Row]]) -> None:
        rows = [
            {"rank": each.rank, "device": each.device, **row, "file": each.file}
            for each in devices
            for row in rows_of(each)
        ]
        answer.tables.append(Table(name, title, rows))

    add(MEMORY, "Memory", _totals)
    for kind, name in PEAKS.items():
        add(name, f"Live at the memory peak, by {kind}", partial(_holders, kind))
    add(GROWTH, "Memory at the ends of steps", _growth)
    add(FAILURES, "Out of memory", _failures)
    answer.verdicts += verdicts(devices)
    return answer


def _totals(usage: Usage) -> Iterator[Row]:
    peak = usage.peak
    yield {
        "peak_bytes": peak and peak.bytes,
        "peak_step": peak and peak.step,
        "peak_ts": peak.ts if peak and usage.aligned else None,
        "start_bytes": usage.start,
        "end_bytes": usage.end,
        "reserved_bytes": peak and peak.reserved,
        "capacity_bytes": usage.capacity,
        "failures": usage.failure_count or (None if usage.partial else 0),
    }


def _holders(kind: str, usage: Usage) -> Iterator[Row]:
    if peak := usage.peak:
        for name, size, blocks in peak.holders[kind]:
            share = 100 * size / peak.bytes if peak.bytes else None
            yield {kind: name, "bytes": size, "share_pct": share, "blocks": blocks}


def _growth(usage: Usage) -> Iterator[Row]:
    if growth := usage.growth:
        yield {
            "steps": growth.steps,
            "first_bytes": growth.first,
            "last_bytes": growth.last,
            "per_step_bytes": growth.per_step,
            "steady": growth.steady,
            "operator": growth.operator,
        }


def _failures(usage: Usage) -> Iterator[Row]:
    for failure in usage.failures:
        yield {
            "step": failure.step,
            "at_ts": failure.ts if usage.aligned else None,
            "requested_bytes": failure.requested,
            "allocated_bytes": failure.allocated,
            "reserved_bytes": failure.reserved,
            "free_bytes": failure.free,
            "operator": failure.operator,
            "module": failure.module,
        }


ANALYSES: list[Analysis[Any]] = [
    Analysis((MEMORY, *PEAKS.values(), GROWTH, FAILURES), of_trace, _combine)
]
