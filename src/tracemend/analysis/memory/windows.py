"""Removes from the CPU's totals what earlier profiling windows left in them.

torch adds a CPU block to its total, and subtracts it, only while a profiler runs. A block that is
freed between two windows stays in the total for good. Each window therefore counts only the blocks
that it saw allocated, as the first window of a process does. Within a window, a free on an
unprofiled thread is missed too. It shows when the block's address is allocated again.
"""

from dataclasses import replace

import numpy as np

from tracemend.analysis.gaps import Need, lack
from tracemend.analysis.memory.series import find_missed_frees, partners
from tracemend.formats import collectives, kineto_memory, kineto_names
from tracemend.model.stamp import stamps_in
from tracemend.model.units import ABSENT
from tracemend.query.outline import Outline
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array


def correct_cpu_totals(
    trace: RankTrace, rows: Array, allocated: Array, address: Array, change: Array
) -> tuple[Array, Array] | None:
    """Return `allocated` and `change` without the blocks of earlier windows, or None if the events
    that would tell them apart are missing. `rows` are the CPU's memory events, by time."""
    stamps = [stamp for m in trace.members for stamp in stamps_in(m.file.metadata)]
    if any(stamp.steps or stamp.between_ns for stamp in stamps):
        return allocated, change  # the file no longer shows where its windows began
    if any(stamp.steps or stamp.between_ns for stamp in trace.run.stamps):
        return _correct_selection(trace, rows)
    window = _number_windows(trace, rows)
    if lack(trace, Need.MEMORY) or (change == ABSENT).any() or (address == ABSENT).any():
        return None if window[-1] else (allocated, change)
    firsts = np.flatnonzero(np.diff(window, prepend=-1))
    inherited = (allocated - change)[firsts]
    if may_miss_frees(trace):
        stale, successors = find_missed_frees(address, change, window)
        missed = np.zeros_like(change)
        missed[successors] = change[stale]
        missed = np.cumsum(missed)
        allocated = allocated - (missed - missed[firsts][window])
    if not inherited.any():
        return allocated, change
    # Such a free has the size of the stale entry, whatever block now has its address.
    is_inherited = (change < 0) & (partners(address, change, window) < 0)
    freed = np.cumsum(change * is_inherited)
    offsets = inherited - (freed - change * is_inherited)[firsts]
    return allocated - offsets[window] - freed, change * ~is_inherited


def may_miss_frees(trace: RankTrace) -> bool:
    """gloo's worker threads release tensors where the profiler is off."""
    return bool(trace.names.starting(collectives.GLOO_LABEL).any())


def _correct_selection(trace: RankTrace, rows: Array) -> tuple[Array, Array] | None:
    """Correct all of the rank's events, and return the values of the selected `rows`."""
    run = replace(trace.run, kept={}, stamps=[], extents={})
    members = [member for member in run.members() if member.rank == trace.rank]
    known = {id(source.outline.file): source.outline for source in trace.sources}
    files = {id(member.file): member.file for member in members}
    outlines = [known.get(key) or Outline(run, file, trace.work) for key, file in files.items()]
    whole = RankTrace(run, members, outlines, trace.work)
    all_rows = np.flatnonzero(whole.names.equal(kineto_names.MEMORY)[whole.name])
    keys = kineto_memory.LEVEL_KEYS + kineto_memory.BLOCK_KEYS
    kind, _, totals, _, addresses, changes = whole.integers(all_rows, keys)
    cpu = np.flatnonzero((kind == 0) & (totals >= 0) & (whole.ts[all_rows] != ABSENT))
    order = cpu[np.argsort(whole.ts[all_rows[cpu]], kind="stable")]
    corrected = correct_cpu_totals(
        whole, all_rows[order], totals[order], addresses[order], changes[order]
    )
    if corrected is None:
        return None
    totals[order], changes[order] = corrected
    by_row = np.argsort(rows)
    indexes = np.empty(len(rows), np.int64)
    indexes[by_row] = whole.ids(all_rows).searchsorted(trace.ids(rows[by_row]))
    return totals[indexes], changes[indexes]


def _number_windows(trace: RankTrace, rows: Array) -> Array:
    """Return each row's window, from 0. Files whose steps follow each other are one window."""
    marks, source = trace.marks, trace.source_of(rows)
    mark_source = trace.source_of(marks)
    # By name, since `trace.step` may renumber the windows.
    suffixes = [str(trace.names[name]).rpartition("#")[2] for name in trace.name[marks].tolist()]
    steps = np.array([int(text[-18:]) if text.isdecimal() else 0 for text in suffixes], np.int64)
    increments = np.diff(steps, prepend=steps[:1])
    is_repeat = (increments == 0) & (np.diff(mark_source, prepend=mark_source[:1]) == 0)
    mark_window = np.cumsum((increments != 1) & ~is_repeat)
    window = -1 - source
    for index in np.unique(mark_source).tolist():
        own, own_marks = source == index, mark_source == index
        latest = trace.ts[marks[own_marks]].searchsorted(trace.ts[rows[own]], "right") - 1
        window[own] = mark_window[own_marks][latest.clip(0)]
    numbers: Array = np.cumsum(np.diff(window, prepend=window[0]) != 0)
    return numbers
