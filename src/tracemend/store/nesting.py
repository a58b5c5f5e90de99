"""Gives each slice its parent, depth, self time and lane, and each flow event its slice."""

import numpy as np

from tracemend.formats import kineto_names
from tracemend.model.summary import Role, Segment
from tracemend.model.units import ABSENT, MICROSECOND, duration
from tracemend.scan.columns import Array
from tracemend.store.sweeps import Nesting
from tracemend.store.timeline import Timeline


def nest(timeline: Timeline, segment: Segment, concurrent_kernels: bool) -> None:
    columns, derived = timeline.rows, timeline.derived
    np.copyto(derived.self_dur, columns.dur)
    flows = timeline.phase("stf")
    if flows.any():
        columns.dur[flows] = ABSENT
    placed = (timeline.is_slice & (columns.dur >= 0) | flows) & (columns.ts != ABSENT)
    # Traces come in sorted runs, which a stable sort only has to merge.
    order = np.argsort(columns.ts, kind="stable")
    leaf = timeline.on_gpu
    if any(track.series for track in timeline.tracks):
        leaf = leaf | np.array([bool(track.series) for track in timeline.tracks])[columns.track]
    crossed = np.zeros(len(columns), np.int32)
    rounding = min(max(segment.rounding_ns or 0, 0), MICROSECOND)
    Nesting(timeline, leaf.view(np.uint8), rounding).place(
        order, placed.view(np.uint8), columns.track, crossed
    )
    slices = timeline.is_slice | (derived.role == int(Role.ASYNC_SLICE))
    segment.slices = int(np.count_nonzero(slices))
    moved = np.flatnonzero(derived.lane != 0)
    parent = derived.parent[moved]
    moved = moved[(parent < 0) | (derived.lane[parent] != derived.lane[moved])]
    if len(moved) and not timeline.layout.queued_pairs and not timeline.layout.vetted:
        _report(timeline, moved, crossed[moved], concurrent_kernels)


def _report(timeline: Timeline, rows: Array, crossed: Array, concurrent_kernels: bool) -> None:
    """Operators cannot cross, nor can kernels on older GPUs. Labels and Python frames do."""
    columns = timeline.rows
    operator = timeline.events.in_cats(kineto_names.OPERATOR_CATS)
    odd = operator[columns.cat[rows]] & operator[columns.cat[crossed]]
    odd |= timeline.on_gpu[rows] & timeline.on_gpu[crossed] & (not concurrent_kernels)
    for chosen, normal in ((odd, False), (~odd, True)):
        if chosen.any():
            row, other = rows[chosen][0], crossed[chosen][0]
            end, other_end = (int(columns.ts[each] + columns.dur[each]) for each in (row, other))
            shared = duration(min(end, other_end) - int(columns.ts[row]))
            verb = "crosses the end of" if end > other_end else "runs within"
            message = (
                f"{timeline.describe(row)} {verb} {timeline.describe(other)}: "
                f"they overlap by {shared}"
            )
            if end > other_end:
                message += f", and it ends {duration(end - other_end)} later"
            timeline.flag("overlap", rows[chosen], message, "note" if normal else None)
