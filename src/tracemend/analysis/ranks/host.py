"""A rank's CPU as one line of work, and the times at which that line waits."""

from typing import NamedTuple

import numpy as np

from tracemend.analysis.compute.activity import named
from tracemend.analysis.device import device_work
from tracemend.analysis.ranks.calls import rank_calls
from tracemend.formats import kineto_names, operator_names, waiting
from tracemend.model.units import MICROSECOND
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array, marked

_QUIET = 50 * MICROSECOND  # a thread that marks nothing for this long may be waiting


class Waits(NamedTuple):
    """By end. The CPU stands still until the row `cause` is over."""

    start: Array
    end: Array
    cause: Array


def main_tracks(trace: RankTrace) -> list[int]:
    """The thread that runs the steps, then those of autograd, for which it waits.
    Get it through `trace.once`."""
    rows = trace.marks
    for cats in (kineto_names.OPERATOR_CATS, kineto_names.HOST_CATS):
        rows = rows if len(rows) else trace.slices(cats)
    if not len(rows):
        return []
    main = int(np.bincount(trace.track[rows]).argmax())
    backward = trace.slices(kineto_names.OPERATOR_CATS, waiting.autograd_among(trace.names))
    others = np.flatnonzero(np.bincount(trace.track[backward])).tolist()
    return [main, *(track for track in others if track != main)]


def host_slices(trace: RankTrace) -> Array:
    """The slices of the main tracks. Get it through `trace.once`."""
    chosen = np.zeros(len(trace.tracks), bool)
    chosen[trace.once(main_tracks)] = True
    return np.flatnonzero(trace.is_slice & marked(chosen, trace.track))


def is_primitive(trace: RankTrace) -> Array:
    """For each row, whether it is an operator that does work of its own, like `aten::mm`."""
    return trace.names.starting(operator_names.TENSOR_PREFIX).take(trace.name)


def innermost(trace: RankTrace, rows: Array, times: Array) -> Array:
    """Of these slices, which hold their own ancestors, the one that runs at each time, or -1."""
    found = np.full(len(times), -1)
    for track in trace.once(main_tracks):
        own = rows[trace.track[rows] == track]
        edges = np.concatenate((trace.end(own), trace.ts[own]))
        depth = trace.depth[own].astype(np.int64)
        lasting = np.tile(trace.dur[own] > 0, 2)
        # At one time, slices close from the inside, and then open from the outside.
        order = np.lexsort((np.concatenate((-depth - 1, depth)), edges))
        order = order[lasting[order]]
        after = np.concatenate((trace.parent[own], own))[order]
        running = np.append(after, -1)[edges[order].searchsorted(times, "right") - 1]
        found = np.where(running < 0, found, running)
    return found


def device_waits(trace: RankTrace) -> Waits:
    """The blocking calls during which device work ended. Get it through `trace.once`."""
    work = trace.once(device_work).rows
    calls = named(trace, trace.slices(kineto_names.LAUNCH_CATS), waiting.BLOCKING_CALL.search)
    calls = calls[np.isin(trace.track[calls], trace.once(main_tracks))] if len(work) else work
    work, calls = (rows[np.argsort(trace.end(rows), kind="stable")] for rows in (work, calls))
    start, end, ends = trace.ts[calls], trace.end(calls), trace.end(work)
    last = ends.searchsorted(end, "right") - 1
    after = ends[last] - start
    # An asynchronous copy returns at once, whatever ends meanwhile.
    may_pass = trace.names.holding("Async")[trace.name[calls]]
    waited = (last >= 0) & (after > _QUIET * may_pass)
    return Waits(start[waited], end[waited], work[last[waited]])


def collective_waits(trace: RankTrace) -> Waits:
    """gloo marks no wait. One shows as a quiet stretch outside primitives, which ends at about the
    time when a call does. Get it through `trace.once`."""
    calls = trace.once(rank_calls)
    calls_rows = calls.rows[~calls.on_gpu]
    if not len(calls_rows):
        return Waits(calls_rows, calls_rows, calls_rows)
    rows = trace.once(host_slices)
    edges = np.sort(np.concatenate((trace.ts[rows], trace.end(rows))))
    quiet = np.flatnonzero(np.diff(edges) >= _QUIET)
    start, end = edges[quiet], edges[quiet + 1]
    around = innermost(trace, rows, start)
    idle = (around < 0) | ~is_primitive(trace)[around]
    start, end = start[idle], end[idle]

    calls_rows = calls_rows[np.argsort(trace.end(calls_rows), kind="stable")]
    begins, ends = trace.ts[calls_rows], trace.end(calls_rows)
    following = ends.searchsorted(end, "right")
    near = np.clip((following - 1, following), 0, len(ends) - 1)
    # A call's end may be marked after the waiting thread is awake again, so both sides count.
    shared = np.minimum(ends[near], end) - np.maximum(begins[near], start)
    score = shared - np.abs(ends[near] - end)
    cause = np.take_along_axis(near, score.argmax(0)[None], 0)[0]
    waited = score.max(0) > 0
    return Waits(start[waited], end[waited], calls_rows[cause[waited]])
