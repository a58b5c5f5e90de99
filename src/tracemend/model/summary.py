"""What is known of a file without its events. Work across files reads only this."""

from enum import IntEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct

from tracemend.model.calls import Calls, Group
from tracemend.model.clock import Clock
from tracemend.model.completeness import Completeness, combine_completeness
from tracemend.model.findings import Finding


class Role(IntEnum):
    """What a row of the event list is, in the timeline."""

    POINT = 0
    SLICE = 1
    ASYNC_SLICE = 2
    END = 3  # of a slice, which its begin's row stands for
    IGNORED = 4


class Status(IntEnum):
    OK = 0
    UNFINISHED = 1
    NO_TIMESTAMP = 2
    NO_DURATION = 3


class Marker(Struct):
    """The time at which a rank left a barrier, and how long it spent around it."""

    time_ns: int
    error_ns: int | None


StepOffsets = list[
    tuple[Annotated[int, Meta(gt=-(2**62), lt=2**62)], Annotated[int, Meta(ge=0, lt=2**31)]]
]
"""From each Unix time on the rank's own clock, what is added to the numbers of its step marks."""


class StepRange(Struct):
    """The numbers of a segment's first and last step, and the recorded starts of their marks."""

    first: int
    last: int
    first_start_ns: int
    last_start_ns: int


class Segment(Struct):
    """The events of a file that share a rank and a time base. Most files have one."""

    producer: str
    layer: Literal["events", "framework", "nodes"] = "events"  # framework: Composer's own events
    rank: int | None = None
    host: str | None = None
    world_size: int | None = None
    base_ns: int | None = None  # added to recorded times, to give Unix time
    marker: Marker | None = None
    embedded: bool = False  # copied from a torch file into Composer's
    merged: bool = False  # from a file that was merged from others
    clock: Clock | None = None  # the alignment that a merged file has in its times
    pid: int | None = None  # of the process that was traced
    rounding_ns: int | None = None  # overlaps up to this are rounding
    groups: list[Group] = []  # the process groups that the rank is in
    calls: Calls | None = None
    steps: StepRange | None = None
    step_offsets: StepOffsets = []
    first_operator_id: int | None = None  # a process counts these on through all its windows
    trace_id: str | None = None
    completeness: Completeness = Completeness()

    events: int = 0
    slices: int = 0
    links: int = 0  # distinct flow and async ids
    start_ns: int | None = None  # as recorded, without the base
    end_ns: int | None = None
    checksums: dict[int, int] = {}  # of the first 1, 2, 3, ... events, ever sparser, and of all


class Track(Struct, omit_defaults=True):
    """A thread or stream. An id that is no int64 has a negative stand-in and a label."""

    segment: int
    pid: int | None
    tid: int | None
    pid_label: str | None = None
    tid_label: str | None = None
    series: str | None = None  # where each name has a track of its own
    process: str | None = None
    thread: str | None = None
    process_order: int = 0
    thread_order: int = 0
    lanes: int = 0  # 0 where it has only events that name or order it


class Part(Struct):
    """A Parquet file of the cache, and those that hold the raw texts of its rows."""

    name: str
    rows: int
    texts: list[str]
    text_rows: list[int]


class FileSummary(Struct):
    path: str
    format: str
    size: int
    compression: str | None = None
    events: int = 0
    events_lost: int = 0  # torn in this file
    metadata: str = "{}"  # the top-level members, as JSON
    findings: list[Finding] = []
    segments: list[Segment] = []
    tracks: list[Track] = []
    parts: list[Part] = []
    folder: str = ""  # of the parts
    pieces: list[str] = []  # the files of a split, where `path` only stands for them

    @property
    def completeness(self) -> Completeness:
        return combine_completeness(segment.completeness for segment in self.segments)

    @property
    def cut(self) -> bool:
        return self.completeness.is_truncated

    @property
    def lacks_texts(self) -> bool:
        return bool(self.parts) and not self.parts[0].texts
