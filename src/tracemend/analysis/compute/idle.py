"""Why a GPU stands idle, and what the host's blocking calls have to do with it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracemend.analysis.answer import Row, Verdict
from tracemend.analysis.compute.activity import (
    Device,
    all_devices,
    by_operator,
    by_time,
    devices,
    host,
    named,
    passes,
)
from tracemend.analysis.compute.judging import Stake, lasting, longest, stake
from tracemend.analysis.compute.periods import periods
from tracemend.analysis.compute.section import Found, device_section, rank_by_rank
from tracemend.analysis.compute.spans import Spans, layered
from tracemend.analysis.compute.tally import Tally, merged, pick, reduce, tally
from tracemend.analysis.device import (
    Kind,
    describe_copies,
    device_work,
    enclosing_operators,
    runtime_calls,
)
from tracemend.analysis.gaps import Need
from tracemend.formats import device_names
from tracemend.model.units import MICROSECOND, duration, plural, shortened
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array
from tracemend.scan.labels import Labels

KERNEL_GAP_NS = 30 * MICROSECOND
"""A shorter gap before work that was already launched is the GPU's own turnaround."""

_NEEDS = Need.LAUNCHES | Need.LABELS
_COLUMNS = "host_ns data_ns sync_ns comm_ns turnaround_ns other_ns unknown_ns profiler_ns"


class _Idleness(NamedTuple):
    """Each gap's time by cause, and the index of the blocking call before it, or -1."""

    gaps: Spans
    causes: dict[str, Array]
    call: Array


def _blocking_calls(trace: RankTrace) -> Array:
    """By time, on the threads that launch work."""
    work = trace.once(device_work)
    launched = work.launch >= 0
    copies = launched & (work.kind == Kind.COPY)
    to_pageable = passes(trace, work.rows[copies], device_names.BLOCKING_COPY.search)
    codes, directions = describe_copies(trace, work.rows[copies])
    to_pageable |= Labels.of(directions).passes(device_names.BLOCKING_COPY.search, codes)
    rows = named(trace, trace.once(runtime_calls), device_names.BLOCKING_CALL.search)
    copying, launches = work.launch[copies][to_pageable], work.launch[launched]
    rows = np.union1d(rows, copying)
    inner = np.isin(trace.parent[rows], rows)  # the driver's call within the runtime's
    launching = np.isin(trace.track[rows], trace.track[launches])
    return by_time(trace, rows[launching & ~inner])


def _idleness(trace: RankTrace, device: Device) -> _Idleness:
    work, gaps = trace.once(device_work), device.recorded - device.busy
    starts = trace.ts[work.rows[device.entries]]
    order = np.argsort(starts, kind="stable")
    following = order[starts[order].searchsorted(gaps.ends)]
    launch, lengths = work.launch[device.entries[following]], gaps.ends - gaps.starts
    late = (launch >= 0) & (trace.ts[launch] > gaps.starts)
    queued, short = (launch >= 0) & ~late, lengths < KERNEL_GAP_NS

    loading, gloo, paused = trace.once(host)
    layers = {"profiler_ns": paused, "data_ns": loading, "comm_ns": gloo}
    causes = layered(layers, gaps.starts, np.where(late, gaps.ends, gaps.starts))
    behind = lengths * late - sum(causes.values())
    call, synchronising = _after_blocking(trace, device, gaps, behind)
    causes |= {
        "host_ns": behind - synchronising,
        "sync_ns": synchronising,
        "turnaround_ns": lengths * (queued & short),
        "other_ns": lengths * (queued & ~short),
        "unknown_ns": lengths * (launch < 0),
    }
    return _Idleness(gaps, causes, call)


def _after_blocking(
    trace: RankTrace, device: Device, gaps: Spans, behind: Array
) -> tuple[Array, Array]:
    """A host that had not blocked would be further ahead by the time that it waited for the GPU.
    So each call is to blame for the late launches that follow it, up to that time."""
    calls = trace.once(_blocking_calls)
    call = trace.ts[calls].searchsorted(gaps.ends) - 1
    lengths = np.append(device.busy.within(trace.ts[calls], trace.end(calls)), 0)
    before = np.cumsum(behind) - behind
    since_call = before - before[call.searchsorted(call)]
    return call, np.clip(lengths[call] - since_call, 0, behind)


def _all_idle(trace: RankTrace) -> _Idleness:
    """The time in which none of the rank's devices works."""
    return _idleness(trace, trace.once(all_devices))


def _due_to(trace: RankTrace, cause: str) -> Spans:
    gaps, causes, _ = trace.once(_all_idle)
    some = causes[cause] > 0
    return Spans((gaps.ends - causes[cause])[some], gaps.ends[some])


def _stake(trace: RankTrace, idle: Spans, least_share: float) -> Stake | None:
    times = trace.once(periods)
    return stake(trace, idle.within(times.starts, times.ends), least_share)


def _look(trace: RankTrace) -> Found[list[Row]]:
    rows, gpus = [], trace.once(devices)
    for device in gpus:
        found = _idleness(trace, device) if len(gpus) > 1 else trace.once(_all_idle)
        sums = {cause: int(each.sum()) for cause, each in found.causes.items()}
        rows.append({"device": device.number, "idle_ns": found.gaps.length} | pick(sums, _COLUMNS))
    return Found(rows, verdicts=[*_starved(trace), *_stalled(trace)])


def _starved(trace: RankTrace) -> Iterator[Verdict]:
    late = _due_to(trace, "host_ns")
    if not (lost := _stake(trace, late, 0.25)):
        return
    place, rows = longest(trace, late), trace.once(device_work).rows
    evidence = (
        f"{len(late):,} of {len(rows):,} kernels and copies came too late, and half of all run"
        f" for {duration(int(np.median(trace.dur[rows])))} or less. The longest wait is"
        f" {lasting(place)}"
    )
    if place.end_ts - place.start_ts > lost.ns / 2:
        next_step = "See what the host does during that wait; with_stack=True records its Python."
    else:
        next_step = (
            "Launch fewer, larger kernels: torch.compile, CUDA graphs, a fused optimizer or a"
            " larger batch. Recording stacks and shapes slows the host, so confirm without them."
        )
    message = f"the GPU waits for the host to launch work for {lost.words}"
    yield Verdict("gpu-starved", message, evidence, next_step, lost.ns, "idle", place)


def _stalled(trace: RankTrace) -> Iterator[Verdict]:
    stalls = _due_to(trace, "other_ns")
    if lost := _stake(trace, stalls, 0.25):
        place = longest(trace, stalls)
        yield Verdict(
            "gpu-stalled",
            f"the GPU shows no work for {lost.words}, although its next kernel is already launched",
            f"it stalls {plural(len(stalls), 'time')}, for up to {lasting(place)}",
            "See whether another process shares the GPU, a stream waits for an event or a host"
            " callback, or the profiler missed kernels, as it can within graphs.",
            lost.ns,
            "idle",
            place,
        )


def _look_at_calls(trace: RankTrace) -> Found[Tally]:
    if not len(calls := trace.once(_blocking_calls)):
        return Found()
    _, causes, call = trace.once(_all_idle)
    idle = reduce("sum", call + 1, causes["sync_ns"], len(calls) + 1)[1:]
    operators = trace.once(enclosing_operators)[calls]
    found = tally(
        by_operator(trace, calls, operators),
        blocked_ns=trace.dur[calls],
        idle_ns=idle,
    )
    dry = _due_to(trace, "sync_ns")
    if not (lost := _stake(trace, dry, 0.1)):
        return Found(found)
    (operator, name), worst = next(merged({trace.rank: found}, "idle_ns", 1))
    inside = f" in `{shortened(operator)}`" if operator else ""
    verdict = Verdict(
        "blocking-sync",
        f"the GPU runs dry after the host waits for it, for {lost.words}",
        f"{worst['share_pct']:.0f}% of that follows {plural(worst['count'], 'call')} of"
        f" `{shortened(name)}`{inside}",
        "Take .item(), .cpu(), printing and synchronize() out of the step, or do them less often.",
        lost.ns,
        "syncs",
        longest(trace, dry),
    )
    return Found(found, verdicts=[verdict])


def _gather_calls(tallies: dict[int, Tally]) -> Iterator[Row]:
    for (operator, call), figures in merged(tallies, "idle_ns"):
        yield {"call": call, "operator": operator} | pick(figures, "idle_ns blocked_ns count")


IDLE = device_section("idle", "Idle GPU time by cause", _NEEDS, _look, rank_by_rank)
SYNCS = device_section(
    "syncs", "Calls that block the host", _NEEDS | Need.OPERATORS, _look_at_calls, _gather_calls
)
