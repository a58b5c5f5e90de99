"""What our recorder adds to torch's trace, as docs/record.md specifies it.

Every later release must read version 1. Merged, split and Parquet files keep it among the metadata
of their sources.
"""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

KEY = "tracemend"
VERSION = 1
OPENING, CLOSING = "tracemend: open window", "tracemend: save window"

_Time = Annotated[int, Meta(gt=-(2**61), lt=2**61)]


class Handshake(Struct, frozen=True):
    """When the rank's clock read `time_ns`, the clock `server` was `offset_ns` ahead, give or
    take `error_ns`. `server` is an opaque id, which is only compared for equality."""

    time_ns: Annotated[int, Meta(ge=0, lt=2**62)]
    offset_ns: _Time
    error_ns: Annotated[int, Meta(ge=0, lt=2**40)]
    server: str


class Recording(Struct):
    version: int
    rank: int
    run: str
    window: int
    handshakes: list[Handshake]
    events_lost: int


class _Source(Struct):
    metadata: msgspec.Raw


class _Ours(Struct):
    recording: Recording | None = None
    files: list[_Source] = []


class _Metadata(Struct):
    tracemend: _Ours


def recordings_in(metadata: str | msgspec.Raw, nested: bool = False) -> list[Recording]:
    """`metadata` is a file's top-level members, as JSON."""
    try:
        ours = msgspec.json.decode(metadata, type=_Metadata).tracemend
    except msgspec.DecodeError, UnicodeError:
        return []
    sources = [] if nested else ours.files
    own = [ours.recording] if ours.recording else []
    return own + [each for source in sources for each in recordings_in(source.metadata, True)]
