"""Files that belong to a run and hold no events: dumps and logs. Analyses read them by path."""

import re
from collections.abc import Callable
from pathlib import Path

from tracemend.formats import comm_debug, dumps, flight_recorder, memory_snapshot, memory_timeline
from tracemend.model.errors import NotATraceError
from tracemend.model.findings import finding
from tracemend.model.summary import FileSummary, Segment
from tracemend.scan.source import Source, is_parquet
from tracemend.store.cache_entry import compute_checksum
from tracemend.store.ranks import Member

_HEAD = 1 << 16
_TRACE_KEY = re.compile(rb'"(traceEvents|ph)"\s*:')

# How to tell each from its first bytes, and a reader that raises if the file is damaged.
_KINDS: dict[str, tuple[Callable[[bytes], bool], Callable[[Path], object]]] = {
    memory_snapshot.FORMAT: (memory_snapshot.is_snapshot, memory_snapshot.read),
    flight_recorder.FORMAT: (flight_recorder.is_dump, flight_recorder.read),
    memory_timeline.FORMAT: (memory_timeline.is_timeline, memory_timeline.read),
    comm_debug.FORMAT: (comm_debug.is_log, comm_debug.read),
}
FORMATS = frozenset(_KINDS)


def companion(path: Path) -> FileSummary | None:
    head, compression = _head(path)
    if kind := _kind(head):
        dump, size = _KINDS[kind][1](path), path.stat().st_size
        segment = Segment(kind, checksums={0: compute_checksum(path).crc32})
        summary = FileSummary(str(path), kind, size, compression, segments=[segment])
        if isinstance(dump, comm_debug.Log) and dump.cut:
            summary.findings.append(cut := finding("truncated", dump.notes[0]))
            cut.remedy = "`tracemend tree` shows the modules before the cut."
        return summary
    if dumps.is_pickle(head):  # such as a checkpoint, which is not worth reading to its end
        reason = dumps.IMPORTS if dumps.needs_import(head) else "it is a pickle, but no known dump"
        raise NotATraceError(path, reason)
    return None


def is_companion(path: Path) -> bool:
    return detect_format(path) is not None


def detect_format(path: Path) -> str | None:
    """Return the format that the file's first bytes suggest, if it is one of FORMATS."""
    head, _ = _head(path)
    return None if _TRACE_KEY.search(head) else _kind(head)  # `_kind` takes 2 ms on a trace


def drop_duplicates(files: list[FileSummary]) -> list[FileSummary]:
    """Keep one of a rank's identical files: that with the shortest path, which is the original if
    `repair` or `split` wrote into the input directory."""
    originals: dict[object, FileSummary] = {}
    for file in sorted(files, key=lambda file: len(Path(file.path).parts)):
        originals.setdefault((rank_of(file), file.size, file.segments[0].checksums[0]), file)
    original_paths = {file.path for file in originals.values()}
    return [file for file in files if file.path in original_paths]


def get_rank_from_path(path: Path | str, file_format: str) -> int | None:
    return rank_of(FileSummary(str(path), file_format, 0, segments=[Segment(file_format)]))


def rank_of(file: FileSummary) -> int | None:
    """No dump states its rank, so it comes from the path."""
    rank = Member(file, 0).stated_rank
    if rank is None and file.format == flight_recorder.FORMAT:
        return flight_recorder.rank_in(Path(file.path).name)
    return rank


def _head(path: Path) -> tuple[bytes, str | None]:
    if is_parquet(path):
        return b"", None
    with Source(path) as source:
        buffer = memoryview(bytearray(_HEAD))
        return bytes(buffer[: source.fill(buffer)]), source.compression


def _kind(head: bytes) -> str | None:
    return next((kind for kind, (recognises, _) in _KINDS.items() if recognises(head)), None)
