"""The tables that come from the files' summaries alone: their columns' types, and their rows."""

from collections import defaultdict
from typing import Any

from msgspec.structs import asdict
lazy import numpy as np
lazy import pyarrow as pa

from tracemend.query.run import AlignedRun, Extent

Table = tuple[dict[str, str], list[dict[str, Any]]]


def _types(**columns: str) -> dict[str, str]:
    return columns


def files(run: AlignedRun) -> Table:
    members = {id(file): used for nodes in (False, True) for file, used in run.by_file(nodes)}
    types = _types(
        path="VARCHAR",
        format="VARCHAR",
        compression="VARCHAR",
        size="BIGINT",
        events="BIGINT",
        events_used="BIGINT",
        events_lost="BIGINT",
        ranks="INTEGER[]",
        metadata="VARCHAR",
    )
    rows = []
    for file in run.assembly.files:
        used = members.get(id(file), [])
        rows.append(
            {name: getattr(file, name, None) for name in types}
            | {"events_used": sum(run.extent(member).events for member in used)}
            | {"ranks": sorted({member.rank for member in used})}
        )
    return types, rows


def ranks(run: AlignedRun) -> Table:
    extents: dict[int, list[Extent]] = defaultdict(list)
    for member in run.members():
        extents[member.rank].append(run.extent(member))
    types = _types(
        rank="INTEGER",
        host="VARCHAR",
        offset_ns="BIGINT",
        drift_ppm="DOUBLE",
        uncertainty_ns="BIGINT",
        method="VARCHAR",
        events="BIGINT",
        slices="BIGINT",
        start_ts="BIGINT",
        end_ts="BIGINT",
    )
    rows = [
        asdict(clock)
        | {"events": sum(extent.events for extent in extents[rank])}
        | {"slices": sum(extent.slices for extent in extents[rank])}
        | {"start_ts": min((t for extent in extents[rank] for t in extent.span), default=None)}
        | {"end_ts": max((t for extent in extents[rank] for t in extent.span), default=None)}
        for rank, clock in run.clocks.items()
    ]
    return types, rows


def findings(run: AlignedRun) -> Table:
    types = dict.fromkeys(("path", "code", "severity", "message", "remedy"), "VARCHAR")
    types |= dict.fromkeys(("count", "line", "column", "offset"), "BIGINT")
    return types, [{name: getattr(found, name) for name in types} for found in run.findings]


def kept(run: AlignedRun) -> Any:
    """An Arrow table that says of each row of the files in use whether the selection keeps it."""
    masks = [run.kept[id(file)] for file, _ in run.by_file()]
    bits = [pa.py_buffer(np.packbits(mask, bitorder="little")) for mask in masks]
    pieces = zip(masks, bits, strict=True)
    arrays = [pa.Array.from_buffers(pa.bool_(), len(mask), [None, each]) for mask, each in pieces]
    return pa.Table.from_arrays([pa.chunked_array(arrays)], ["kept"])


def tracks(run: AlignedRun, nodes: bool) -> Table:
    """A row for every track of the files in use, in order. One that is left out has no rank."""
    types = dict.fromkeys(("process", "thread", "file"), "VARCHAR")
    types |= dict.fromkeys(("rank", "member", "step_offset"), "INTEGER")
    types |= dict.fromkeys(("pid", "tid", "shift", "anchor", "base", "first_id"), "BIGINT")
    types["rate"] = "DOUBLE"
    rows = []
    first_id = first_member = 0
    for file, members in run.by_file(nodes):
        used = {member.index: member for member in members}
        for track in file.tracks:
            row: dict[str, Any] = dict.fromkeys(types)
            if member := used.get(track.segment):
                row |= {name: getattr(track, name) for name in ("pid", "tid", "process", "thread")}
                row |= {"rank": member.rank, "member": first_member + track.segment}
                row |= {"file": file.path, "first_id": first_id, **run.line(member)._asdict()}
                row |= {"base": member.segment.base_ns or 0, "step_offset": member.step_offset}
            rows.append(row)
        first_id += file.events
        first_member += len(file.segments)
    return types, rows
