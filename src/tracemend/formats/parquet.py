"""Our Parquet export, as docs/parquet.md specifies it. Every later release must read version 1."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from itertools import compress
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from tracemend.formats import execution_trace, loss_marker, merged
from tracemend.formats.collectives import MOST_RANKS
from tracemend.formats.layout import Layout
from tracemend.model.calls import Group
from tracemend.model.clock import Clock
from tracemend.model.completeness import Completeness, LossCause, combine_completeness
from tracemend.model.stamp import Stamp
from tracemend.model.summary import Marker, Segment, StepOffsets, Track
from tracemend.model.work import Work
from tracemend.scan.columns import Array, parse_json

VERSION = 1
VERSION_KEY, MANIFEST_KEY, CHECKSUM_KEY = b"tracemend.version", b"tracemend", b"tracemend.crc32"

COLUMNS = {
    "rank": "int32",
    "ph": "string",
    "name": "string",
    "cat": "string",
    "pid": "int64",
    "tid": "int64",
    "ts": "int64",
    "dur": "int64",
    "step": "int32",
    "args": "string",
    "correlation": "int64",
    "id": "int64",
    "bind_id": "int64",
    "bp": "string",
    "extra": "string",
    "process": "string",
    "thread": "string",
    "file": "string",
    "status": "string",
    "track": "int32",
    "ts_shift": "int64",
    "dur_shift": "int64",
    "recorded_ts": "int64",
    "recorded_dur": "int64",
}
NEVER_NULL = {"rank", "file", "status", "track"}
STATUSES: list[str | None] = ["ok", "unfinished", "no-timestamp", "no-duration"]

Count = Annotated[int, Meta(ge=0, lt=2**31)]


class Origin(Struct):
    """The events of a source that share a rank and a time base."""

    rank: Count
    producer: str
    layer: Literal["events", "framework", "nodes"]
    base_ns: int | None
    world_size: Annotated[int, Meta(ge=0, le=MOST_RANKS)] | None
    pid: int | None
    embedded: bool
    rounding_ns: Count | None
    marker: Marker | None
    groups: list[Group]
    completeness: Completeness | None = None  # files of the first release lack it
    step_offsets: StepOffsets = []
    first_operator_id: int | None = None

    @classmethod
    def of(cls, segment: Segment, rank: int) -> Origin:
        facts = {name: getattr(segment, name) for name in cls.__struct_fields__}
        facts["rank"] = rank
        return cls(**facts)


class Source(Struct):
    """A file that the run was read from. A track's `segment` indexes `segments`."""

    name: str
    format: str
    rows: Count
    events_lost: Count
    cut: bool
    metadata: str
    segments: list[Origin]
    tracks: list[Track]
    mixed: bool = False  # several processes wrote it

    @property
    def nodes(self) -> bool:
        return any(origin.layer == "nodes" for origin in self.segments)


class Manifest(Struct):
    ranks: list[Clock]
    sources: list[Source]
    selections: list[Stamp]


def footer(manifest: Manifest) -> dict[bytes, bytes]:
    text = msgspec.json.encode(manifest)
    return {VERSION_KEY: b"%d" % VERSION, MANIFEST_KEY: text, CHECKSUM_KEY: _checksum(text)}


def read_manifest(footer: dict[bytes, bytes]) -> Manifest:
    """Raises ValueError if it is not as it was written."""
    text = footer.get(MANIFEST_KEY, b"")
    if footer[VERSION_KEY] != b"%d" % VERSION or footer.get(CHECKSUM_KEY) != _checksum(text):
        raise ValueError("its description of the run fails its checksum")
    manifest = msgspec.json.decode(text, type=Manifest)
    ranks = {clock.rank for clock in manifest.ranks if _is_possible(clock)}
    if not manifest.sources or not all(_is_sound(source, ranks) for source in manifest.sources):
        raise ValueError("its description of the run cannot be right")
    return manifest


def _is_possible(clock: Clock) -> bool:
    return abs(clock.rate) < 1 and _fit(clock.offset_ns, clock.anchor_ns, clock.uncertainty_ns)


def _is_sound(source: Source, ranks: set[int]) -> bool:
    return (
        all(each.rank in ranks and _fit(each.base_ns, each.pid) for each in source.segments)
        and all(_fit(each.pid, each.tid) for each in source.tracks)
        and {each.segment for each in source.tracks} == set(range(len(source.segments)))
        and bool(source.segments)
        and source.metadata[:1] + source.metadata[-1:] == "{}"
    )


def _fit(*values: int | None) -> bool:
    return all(abs(value or 0) < 2**63 for value in values)


def _checksum(text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text)


def segments(manifest: Manifest) -> list[list[Segment]]:
    """Of each source."""
    clocks = {clock.rank: clock for clock in manifest.ranks}

    def segment(source: Source, origin: Origin) -> Segment:
        clock = clocks[origin.rank]
        fields = msgspec.structs.asdict(origin)
        fields["completeness"] = origin.completeness or _migrate_completeness(source, origin.rank)
        return Segment(**fields, host=clock.host, clock=clock, merged=True)

    return [[segment(source, origin) for origin in source.segments] for source in manifest.sources]


def _migrate_completeness(source: Source, rank: int) -> Completeness:
    """Return what a source without `completeness` states of its loss in other keys."""
    is_stated = {
        LossCause.SEVERAL_WRITERS: source.mixed,
        LossCause.DAMAGED_EVENT: source.events_lost > source.cut,
        LossCause.TRUNCATED: source.cut,
    }
    own_loss = Completeness(tuple(compress(is_stated, is_stated.values())), source.events_lost)
    marked = loss_marker.decode_marker(parse_json(source.metadata.encode()), None)
    return combine_completeness([own_loss, marked.get(str(rank), Completeness())])


def layout(source: Source, segments: list[Segment], track: Array) -> Layout:
    """`track` gives each row's place in the source's tracks."""
    owners = np.array([each.segment for each in source.tracks], np.int32)
    return Layout(
        source.format,
        segments,
        owners[track] if len(segments) > 1 else None,
        source.tracks,
        queued_pairs=source.format == "byteps-server",
        open_pairs=source.format in ("byteps-server", "composer"),
        vetted=True,
    )


def stamped(source: Source, selections: list[Stamp]) -> bytes:
    """A source's top-level metadata, with the marks that a merge or a repair puts there."""
    marks: dict[str, object] = {}
    if source.nodes and source.mixed:
        marks[execution_trace.MIXED_MARK] = True
    elif selections and not source.nodes:
        marks["selections"] = selections
    else:
        return source.metadata.encode()
    try:
        top = msgspec.json.decode(source.metadata, type=dict[str, msgspec.Raw])
        ours = msgspec.json.decode(top.get(merged.KEY, b"{}"), type=dict[str, msgspec.Raw])
    except msgspec.DecodeError:
        return source.metadata.encode()
    return msgspec.json.encode(top | {merged.KEY: ours | marks})


def few_at_once[Item, Result](
    work: Work, job: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`work.in_order` for row groups, which are too large to have one in memory for each core."""
    few = copy(work)
    few.in_flight = min(work.in_flight, 4)
    return few.in_order(job, items)
