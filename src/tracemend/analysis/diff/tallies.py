"""What one rank spends in each step, by name."""

from typing import NamedTuple

import numpy as np

from tracemend.analysis.compute.periods import real_steps, uncut
from tracemend.analysis.compute.tally import pairs
from tracemend.analysis.device import computing, device_work, launching_operators, runtime_calls
from tracemend.analysis.diff.result import TOTALS
from tracemend.analysis.gaps import Need, lack, stretches
from tracemend.analysis.ranks.calls import rank_calls
from tracemend.analysis.tree.attribution import modules_of
from tracemend.analysis.tree.calls import labelled
from tracemend.analysis.tree.costs import call_sizes, unsupported
from tracemend.formats import (
    collectives,
    kineto_detail,
    kineto_names,
    module_names,
    operator_names,
)
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array, first_places
from tracemend.scan.labels import Labels

STEP, WHOLE = "step", "whole trace"
OUTSIDE = "(outside any operator)"
_NO_WORK = (collectives.GLOO_LABEL, operator_names.PAUSE_PREFIX, module_names.LABEL)


class Part(NamedTuple):
    """The rows of a section that are withheld together."""

    section: str
    on: str


STEP_TIME, GPU_TIME, COMMUNICATION = (Part(TOTALS, on) for on in ("step", "GPU", "communication"))
CPU_OPERATORS, GPU_OPERATORS = Part("operators", "CPU"), Part("operators", "GPU")
CPU_MODULES, GPU_MODULES = Part("modules", "CPU"), Part("modules", "GPU")
KERNELS, COLLECTIVES = Part("kernels", "GPU"), Part("collectives", "")


class Tally(NamedTuple):
    """An entry per name and step. `sums` has three lines: time, calls and bytes."""

    names: Labels
    name: Array
    step: Array
    sums: Array


class RankTallies(NamedTuple):
    """`steps` are those compared; a trace without any counts as the step -1. `left_out` are the
    others. `withheld` has the reason for each part that the trace cannot support."""

    steps: Array
    left_out: int
    tallies: dict[Part, Tally]
    withheld: dict[Part, str]


def tally_rank(trace: RankTrace) -> RankTallies:
    marks, host = _whole_steps(trace), _host_work(trace)
    busy = marks[np.isin(trace.step[marks], trace.step[host])]
    marks = busy if len(busy) else marks  # stopping the profiler leaves an empty step
    stepped = bool(len(trace.marks))
    steps = trace.step[marks] if stepped else np.full(1, -1)
    found = RankTallies(
        steps, len(trace.marks) - len(marks), {}, _withheld(trace, bool(len(steps)))
    )

    def add(part: Part, labels: Labels, name: Array, rows: Array, *sums: Array) -> None:
        step = trace.step[rows] if stepped else np.full(len(rows), -1)
        chosen = np.isin(step, steps) & (name >= 0)
        if chosen.any() and part not in found.withheld:
            values = [each[chosen] for each in sums]
            found.tallies[part] = _tally(labels, name[chosen], step[chosen], values)

    def add_slices(part: Part, labels: Labels, name: Array, rows: Array) -> None:
        add(part, labels, name, rows, trace.dur[rows], np.ones(len(rows)))

    def add_total(part: Part, label: str, rows: Array) -> None:
        add_slices(part, Labels.of([label]), np.zeros(len(rows), int), rows)

    rows, dur = _step_times(trace, marks) if stepped else _stretch_times(trace)
    add(STEP_TIME, Labels.of([STEP if stepped else WHOLE]), np.zeros(len(rows), int), rows, dur)

    names = trace.names + Labels.of([OUTSIDE])
    rows = np.concatenate((host, marks))
    name = np.concatenate((trace.name[host], np.full(len(marks), len(trace.names))))
    add(CPU_OPERATORS, names, name, rows, _self_times(trace, rows), np.ones(len(rows)))

    device, kernels = trace.once(device_work).rows, computing(trace)
    operator = trace.once(launching_operators)[device.searchsorted(kernels)]
    add_total(GPU_TIME, "GPU work", kernels)
    add_slices(KERNELS, names, trace.name[device], device)
    name = np.where(operator < 0, len(trace.names), trace.name[operator])
    add_slices(GPU_OPERATORS, names, name, kernels)

    modules = trace.once(modules_of)
    pieces, calls, paths = modules.pieces, modules.calls, Labels.of(modules.paths)
    rows, module = np.append(pieces.row, calls.row), np.append(pieces.module, calls.module)
    dur = np.append(pieces.dur, np.zeros(len(calls.row), int))
    add(CPU_MODULES, paths, module, rows, dur, np.arange(len(rows)) >= len(pieces.row))
    add_slices(GPU_MODULES, paths, modules.of_row[kernels], kernels)

    rows = trace.once(rank_calls).rows
    operations, name = np.unique(trace.once(rank_calls).operation, return_inverse=True)
    labels = Labels.of(each or "unknown" for each in operations.tolist())
    add_total(COMMUNICATION, "communication", rows)
    counts = (~trace.once(rank_calls).is_auxiliary).astype(float)
    add(COLLECTIVES, labels, name, rows, trace.dur[rows], counts, call_sizes(trace))
    return found


def _tally(labels: Labels, name: Array, step: Array, sums: list[Array]) -> Tally:
    entry = pairs(name, step)
    firsts = first_places(entry)
    names, name = labels.only(name[firsts])
    names.lengths = names.lengths.clip(0)  # no name counts as an empty one
    table = np.zeros((3, len(firsts)))
    table[: len(sums)] = [np.bincount(entry, each) for each in sums]
    return Tally(names, name, step[firsts], table)


def _withheld(trace: RankTrace, has_steps: bool) -> dict[Part, str]:
    launched = Need.LAUNCHES | Need.DEVICE
    timed = Need.ANNOTATIONS if len(trace.marks) else Need.LABELS | Need.OPERATORS | launched
    reasons = {
        STEP_TIME: lack(trace, timed),
        **dict.fromkeys((GPU_TIME, KERNELS), lack(trace, Need.LABELS | launched)),
        **dict.fromkeys((COMMUNICATION, COLLECTIVES), lack(trace, Need.LABELS | launched)),
        CPU_OPERATORS: lack(trace, Need.LABELS | Need.OPERATORS | Need.LAUNCHES),
        GPU_OPERATORS: lack(trace, Need.LABELS | Need.OPERATORS | launched),
        CPU_MODULES: unsupported(trace, "CPU time"),
        GPU_MODULES: unsupported(trace, "GPU time"),
    }
    otherwise = "" if has_steps else "no step is whole"
    return {part: why for part, reason in reasons.items() if (why := reason or otherwise)}


def _whole_steps(trace: RankTrace) -> Array:
    marks: Array = trace.marks[trace.once(real_steps) & uncut(trace, trace.end(trace.marks))]
    return marks


def _host_work(trace: RankTrace) -> Array:
    """Operators, annotations and runtime calls; from other producers, all slices of the CPU."""
    cats = kineto_names.OPERATOR_CATS | {kineto_detail.LABEL_CAT}
    chosen = trace.in_cats(cats) & trace.is_slice
    if not chosen.any() and not len(trace.once(device_work).rows):
        chosen = trace.is_slice & _in_job(trace)
    chosen[trace.once(runtime_calls)] = True
    chosen[trace.marks] = False
    chosen &= ~trace.names.starting(*_NO_WORK)[trace.name]
    return np.flatnonzero(chosen)


def _in_job(trace: RankTrace) -> Array:
    """For each row, whether it is not the profiler's note of its own span."""
    own = np.array([each.pid_label not in kineto_names.BOOKKEEPING_PIDS for each in trace.tracks])
    mask: Array = own[trace.track]
    return mask


def _self_times(trace: RankTrace, rows: Array) -> Array:
    """Python's frames take nothing from the slice around them, so stacks make no difference."""
    pauses = labelled(trace, operator_names.PAUSE_PREFIX)
    inner, counted = np.append(rows, pauses), np.zeros(len(trace), bool)
    counted[inner] = True
    inner = inner[trace.parent[inner] >= 0]
    outer = trace.enclosing(counted)[trace.parent[inner]]
    taken = np.bincount(outer + 1, trace.dur[inner], len(trace) + 1)
    found: Array = (trace.dur[rows] - taken[rows + 1]).clip(0)
    return found


def _step_times(trace: RankTrace, marks: Array) -> tuple[Array, Array]:
    """The recorder's pauses count against their steps."""
    pauses = labelled(trace, operator_names.PAUSE_PREFIX)
    return np.append(marks, pauses), np.append(trace.dur[marks], -trace.dur[pauses])


def _stretch_times(trace: RankTrace) -> tuple[Array, Array]:
    """Without steps: a row of each file, and the time from its first work to its last."""
    rows = np.append(_host_work(trace), trace.once(device_work).rows)
    _, firsts, stretch = np.unique(stretches(trace, rows), return_index=True, return_inverse=True)
    start, end = trace.ts[rows[firsts]], trace.end(rows[firsts])
    np.minimum.at(start, stretch, trace.ts[rows])
    np.maximum.at(end, stretch, trace.end(rows))
    return rows[firsts], end - start
