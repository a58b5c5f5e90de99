"""A rank's Kineto traces as one set of columns, on the run's clock."""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial

import numpy as np

from tracemend.export.cached_rows import CachedChunk
from tracemend.export.chakra.cached import Names, chunks_with_links
from tracemend.export.chakra.indexing import at, find
from tracemend.export.chakra.walker import Walker
from tracemend.formats import kineto_names
from tracemend.model.clock import drift
from tracemend.model.summary import Role, Status
from tracemend.model.units import ABSENT
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun
from tracemend.scan.columns import Array
from tracemend.store.ranks import Member


class Sort(IntEnum):
    OTHER = 0
    OPERATOR = 1
    ANNOTATION = 2
    RUNTIME = 3
    GPU = 4


_SORTS = {
    **dict.fromkeys(kineto_names.OPERATOR_CATS, Sort.OPERATOR),
    "user_annotation": Sort.ANNOTATION,
    **dict.fromkeys(kineto_names.LAUNCH_CATS, Sort.RUNTIME),
    **dict.fromkeys(kineto_names.GPU_CATS, Sort.GPU),
}
_ARGS = {"rf_id": "Record function id", "index": "Ev Idx", "stream": "stream"}
_COLUMNS = ("sort", "name", "thread", "start", "end", "parent", "launch", "kept", *_ARGS)


@dataclass
class Profile:
    """A row per event. What is unknown is ABSENT, or -1 where it would be a row."""

    sort: Array
    name: Array
    thread: Array  # or stream; the same in every trace of the rank
    start: Array
    end: Array
    parent: Array
    launch: Array
    kept: Array  # by the selection
    rf_id: Array
    index: Array
    stream: Array
    first_rows: dict[int, int] = field(default_factory=dict)  # by the id of each member
    cut: bool = False

    def __len__(self) -> int:
        return len(self.sort)

    def rows(self, *sorts: Sort) -> Array:
        return np.flatnonzero(np.isin(self.sort, sorts))


def partners(run: AlignedRun, graph: Member) -> list[Member]:
    """Another run of the same program has the same names and ids, but not the same process."""
    pid = graph.segment.pid
    return [
        member
        for member in run.members()
        if member.rank == graph.rank
        and member.segment.layer == "events"
        and (not pid or any(t.pid == pid for t in member.file.tracks if t.segment == member.index))
    ]


def read_profile(run: AlignedRun, members: list[Member], names: Names, work: Work) -> Profile:
    parts = [dict.fromkeys(_COLUMNS, np.empty(0, np.int64)) | {"kept": np.empty(0, bool)}]
    threads: dict[tuple[int | None, int | None], int] = {}
    first_rows, first_row = {}, 0
    for member in members:
        part = _read_member(member, names, work)
        part["kept"] = run.kept.get(id(member.file), np.ones(member.file.events, bool))
        line = run.line(member)
        for side in ("start", "end"):
            known = part[side] != ABSENT
            times = part[side][known]
            drifted = drift(times - line.anchor, line.rate).astype(np.int64) if line.rate else 0
            part[side][known] = times + line.shift + drifted
        for key in ("parent", "launch"):
            part[key] = np.where(part[key] < 0, -1, part[key] + first_row)
        known_as = [threads.setdefault((t.pid, t.tid), len(threads)) for t in member.file.tracks]
        part["thread"] = np.array(known_as)[part["track"]]
        parts.append(part)
        first_rows[id(member)] = first_row
        first_row += member.file.events
    columns = {key: np.concatenate([part[key] for part in parts]) for key in _COLUMNS}
    return Profile(**columns, first_rows=first_rows, cut=any(each.file.cut for each in members))


def _read_member(member: Member, names: Names, work: Work) -> dict[str, Array]:
    own = np.array([track.segment == member.index for track in member.file.tracks])
    read = partial(_read_chunk, own_track=own, names=names)
    pieces = list(work.in_order(read, chunks_with_links(member.file)))
    part = {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}
    link = part.pop("link")
    gpu, calls = (
        np.flatnonzero((part["sort"] == sort) & (link != ABSENT))
        for sort in (Sort.GPU, Sort.RUNTIME)
    )
    part["launch"] = np.full(len(link), -1)
    part["launch"][gpu] = at(calls, find(link[calls], link[gpu]))
    return part


def _read_chunk(chunk: CachedChunk, own_track: Array, names: Names) -> dict[str, Array]:
    rows = chunk.rows
    sort = np.array([_SORTS.get(cat or "", Sort.OTHER) for cat in chunk.labels["cat"]], np.uint8)
    sort = sort[rows["cat"]] * ((rows["role"] == Role.SLICE) & own_track[rows["track"]])
    asked = np.flatnonzero((sort != Sort.OTHER) & (sort != Sort.RUNTIME))
    args = Walker(*chunk.texts()["args"], tuple(_ARGS.values())).numbers(asked)
    timed = (rows["status"] == Status.OK) & (rows["ts"] != ABSENT) & (rows["dur"] >= 0)
    return {
        "sort": sort,
        "name": names.of(chunk),
        "start": rows["ts"],
        "end": np.where(timed, rows["ts"] + rows["dur"], ABSENT),
        **{key: rows[key] for key in ("track", "parent", "link")},
        **dict(zip(_ARGS, args, strict=True)),
    }
