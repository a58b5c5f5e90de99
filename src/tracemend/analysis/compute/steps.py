"""How long each step takes, and what the rank was doing meanwhile."""

from collections.abc import Iterator

import numpy as np

from tracemend.analysis.answer import Place, Row, Verdict
from tracemend.analysis.compute.activity import (
    all_devices,
    devices,
    host,
)
from tracemend.analysis.compute.judging import lasting, longest, stake
from tracemend.analysis.compute.periods import periods, real_steps
from tracemend.analysis.compute.section import Found, rank_by_rank, section
from tracemend.analysis.compute.spans import Spans, layered
from tracemend.analysis.compute.tally import percent, pick, reduce, rows_of
from tracemend.analysis.device import Kind, device_work, operator_rows, runtime_calls
from tracemend.analysis.gaps import Need, lack
from tracemend.formats import operator_names
from tracemend.model.units import MILLISECOND, duration, plural, shortened
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array

_COLUMNS = (
    "step dur_ns span_ns kernel_ns exposed_comm_ns data_ns cpu_ns runtime_ns memcpy_ns memset_ns"
    " other_ns profiler_ns comm_ns utilisation_pct start_ts stub"
)
_ON_GPU = ("kernel_ns", "memcpy_ns", "memset_ns", "runtime_ns")
_CUT = "the chosen time cuts into a step"


def _look(trace: RankTrace) -> Found[list[Row]]:
    marks, is_timed = trace.marks, trace.completeness.has_reliable_values
    rows = rows_of(
        {"step": trace.step[marks], "stub": ~trace.once(real_steps)}
        | ({"dur_ns": trace.dur[marks], "start_ts": trace.ts[marks]} if is_timed else {})
    )
    if reason := lack(trace, Need.LABELS | Need.OPERATORS | Need.LAUNCHES | Need.DEVICE):
        return Found(
            [pick(row, _COLUMNS) for row in rows],
            reason if rows or not trace.completeness.is_complete else None,
        )
    times, shares = trace.once(periods), _shares(trace)
    gpus = trace.once(devices)
    running = np.zeros(len(times.starts), np.int64)
    for each in gpus:
        any_kernel = each.kinds[Kind.COMPUTE] | each.kinds[Kind.COMMUNICATION]
        running += any_kernel.within(times.starts, times.ends)
    known = rows_of({key: each for key, each in shares.items() if gpus or key not in _ON_GPU})
    for index in np.flatnonzero(times.whole[: len(rows)]).tolist():
        used = percent(int(running[index]), known[index]["span_ns"] * len(gpus))
        rows[index] |= known[index] | {"utilisation_pct": used}
    verdicts = [*_data_loading(trace, shares), *_slow_step(trace, shares)]
    if gpus:
        verdicts += [*_exposed_communication(trace, shares), *_exposed_copies(trace, shares)]
    return Found(
        [pick(row, _COLUMNS) for row in rows], None if times.whole.all() else _CUT, verdicts
    )


def _shares(trace: RankTrace) -> dict[str, Array]:
    starts, ends, *_ = trace.once(periods)
    kernels, comm, copies, fills = trace.once(all_devices).kinds
    loading, gloo, paused = trace.once(host)
    operators = trace.once(operator_rows)
    waiting = gloo
    if gloo:
        working = operators[
            trace.names.starting(operator_names.TENSOR_PREFIX)[trace.name[operators]]
        ]
        blocked = operators[operator_names.waiting_among(trace.names)[trace.name[operators]]]
        waiting -= Spans.of(trace, working) - Spans.of(trace, blocked)
    layers = {
        "kernel_ns": kernels,
        "exposed_comm_ns": comm,
        "memcpy_ns": copies,
        "memset_ns": fills,
        "profiler_ns": paused,
        "runtime_ns": Spans.of(trace, trace.once(runtime_calls)),
        "data_ns": loading,
        "waiting": waiting,
        "cpu_ns": Spans.of(trace, operators),
    }
    shares = layered(layers, starts, ends)
    shares["other_ns"] = ends - starts - sum(shares.values())
    shares["exposed_comm_ns"] += shares.pop("waiting")
    return shares | {"span_ns": ends - starts, "comm_ns": (comm | gloo).within(starts, ends)}


def _data_loading(trace: RankTrace, shares: dict[str, Array]) -> Iterator[Verdict]:
    if not trace.once(periods).bared and (lost := stake(trace, shares["data_ns"], 0.1)):
        loading = trace.once(host).loading
        place = longest(trace, loading - trace.once(all_devices).busy)
        yield Verdict(
            "data-loading",
            f"waiting for the data loader takes {lost.words}",
            f"in {plural(len(loading), 'call')} of the DataLoader, the longest wait is"
            f" {lasting(place)}",
            "Raise num_workers, set persistent_workers and pin_memory, or preprocess beforehand.",
            lost.ns,
            "steps",
            place,
        )


def _exposed_communication(trace: RankTrace, shares: dict[str, Array]) -> Iterator[Verdict]:
    """Only beside a GPU: on a CPU, communication and compute take the same cores."""
    if lost := stake(trace, shares["exposed_comm_ns"], 0.15):
        kernels, comm, *_ = trace.once(all_devices).kinds
        comm |= trace.once(host).communicating
        exposed = comm - kernels
        place = longest(trace, exposed)
        yield Verdict(
            "exposed-communication",
            f"communication with no compute beside it takes {lost.words}",
            f"compute hides {1 - exposed.length / comm.length:.0%} of the communication, and the"
            f" longest exposed stretch is {lasting(place)}",
            "See in `collectives` whether it is waiting or transfer. Overlap transfers by"
            " prefetching or with other bucket sizes, or send less with gradient accumulation.",
            lost.ns,
            "steps",
            place,
        )


def _exposed_copies(trace: RankTrace, shares: dict[str, Array]) -> Iterator[Verdict]:
    if lost := stake(trace, shares["memcpy_ns"], 0.1):
        work, kinds = trace.once(device_work), trace.once(all_devices).kinds
        exposed = kinds[Kind.COPY] - (kinds[Kind.COMPUTE] | kinds[Kind.COMMUNICATION])
        rows = work.rows[work.kind == Kind.COPY]
        bare = exposed.within(trace.ts[rows], trace.end(rows))
        by_name = reduce("sum", trace.name[rows], bare, len(trace.names))
        name = shortened(trace.names[np.argmax(by_name)] or "")
        yield Verdict(
            "exposed-copies",
            f"copies with no compute beside them take {lost.words}",
            f"{by_name.max() / by_name.sum():.0%} of that is `{name}`",
            "Keep tensors on the device, or copy from pinned memory with non_blocking=True on a"
            " stream of its own. `copies` has the bandwidth.",
            lost.ns,
            "steps",
            longest(trace, exposed),
        )


def _slow_step(trace: RankTrace, shares: dict[str, Array]) -> Iterator[Verdict]:
    times = trace.once(periods)
    if len(trace.marks) < 4 or len(steps := np.flatnonzero(times.typical)) < 3:
        return
    lengths = (shares["span_ns"] - shares["profiler_ns"])[steps]
    usual, worst = int(np.median(lengths)), int(steps[np.argmax(lengths)])
    spread = float(np.median(np.abs(lengths - usual)))
    slow = lengths - usual > max(usual / 2, 10 * spread, 50 * MILLISECOND)
    # Slow steps that come often are the job's rhythm, such as gradient accumulation.
    if not 0 < slow.sum() <= max(1, len(steps) // 10):
        return
    numbers = trace.step[trace.marks]
    yield Verdict(
        "slow-step",
        f"step {numbers[worst]} takes {duration(int(lengths.max()))}, where the usual step takes"
        f" {duration(usual)}",
        _what_grew(trace, numbers[worst], numbers[steps[~slow]]),
        "Look there for a checkpoint, an evaluation, a recompilation or garbage collection.",
        int((lengths[slow] - usual).sum()) // len(steps),
        "steps",
        Place(trace.rank, int(times.starts[worst]), int(times.ends[worst])),
    )


def _what_grew(trace: RankTrace, step: int, others: Array) -> str:
    def self_times(steps: Array) -> Array:
        rows = np.flatnonzero(trace.is_slice & np.isin(trace.step, steps))
        names = trace.name[rows]
        names[np.isin(rows, trace.marks)] = len(trace.names)
        return reduce("sum", names, trace.self_dur[rows], len(trace.names) + 1) // len(steps)

    growth = self_times(np.array([step])) - self_times(others)
    name = trace.names[most] if (most := np.argmax(growth)) < len(trace.names) else None
    where = f"in `{shortened(name)}`" if name else "outside any recorded slice"
    return f"it spends {duration(int(growth.max()))} more than the others {where}"


STEPS = section("steps", "Steps", _look, rank_by_rank)
