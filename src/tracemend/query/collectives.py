"""The table of calls behind `collectives`, for DuckDB to join with their slices."""

from typing import Any

import numpy as np
import pyarrow as pa

from tracemend.clocks.arrivals import arrivals
from tracemend.clocks.calls import stored_columns, whole_sizes
from tracemend.clocks.collectives import Collectives
from tracemend.model.units import rank_list
from tracemend.query.run import AlignedRun

_SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("operation", "process_group", "group_ranks")]
    + [(name, pa.int64()) for name in ("slice_id", "id", "seq", "bytes", "group_size", "wait")]
    + [("traced_ranks", pa.int64()), ("last", pa.bool_()), ("auxiliary", pa.bool_())]
)


def calls_table(run: AlignedRun) -> Any:
    if not (found := run.alignment.collectives):
        return _SCHEMA.empty_table()
    calls, came = found.calls, arrivals(found)
    known = [circle.group if circle.sure else None for circle in found.circles] + [None]
    sizes = found.group_sizes(slice(None))
    size = whole_sizes(calls.kinds, calls.kind, sizes)
    listed = [rank_list(g.ranks).partition(" ")[2] if g and g.ranks else None for g in known]
    circle = found.circle % len(known)
    slice_id = _slice_ids(run, found)
    columns = {
        "operation": _texts([kind.operation for kind in calls.kinds], calls.kind),
        "process_group": _texts([group.name if group else None for group in known], circle),
        "group_ranks": _texts(listed, circle),
        "slice_id": pa.array(slice_id, mask=slice_id < 0),
        "id": pa.array(came.id, mask=came.id < 0),
        "seq": pa.array(calls.seq, mask=calls.seq < 0),
        "bytes": pa.array(size, mask=size < 0),
        "group_size": pa.array(sizes, mask=sizes == 0),
        "wait": pa.array(came.wait, mask=~came.complete),
        "traced_ranks": pa.array(came.traced, mask=came.id < 0),
        "last": pa.array(came.last, mask=~came.complete),
        "auxiliary": pa.array(calls.main != np.arange(len(calls))),
    }
    return pa.table(columns, _SCHEMA)


def _texts(texts: list[str | None], numbers: Any) -> Any:
    return pa.array(texts, pa.string()).take(numbers)


def _slice_ids(run: AlignedRun, found: Collectives) -> Any:
    """-1 for the calls of ranks that were not chosen."""
    first_ids = {id(member): run.first_ids[id(member.file)] for member in run.members()}
    ids = np.full(len(found.calls), -1)
    for index, member in enumerate(found.calls.members):
        if id(member) in first_ids:
            ids[found.calls.span(index)] = first_ids[id(member)] + stored_columns(member)["row"]
    return ids
