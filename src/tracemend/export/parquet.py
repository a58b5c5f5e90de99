"""Writes a run as one Parquet table: a row per event as it was recorded, on the run's clock."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, chain, compress, groupby, islice
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace
lazy import pyarrow.compute as pc

from tracemend.export import cached_rows
from tracemend.export.cached_rows import CachedChunk
from tracemend.export.drawn_rows import Targets, chunks_to_draw, drawn_rows
from tracemend.export.threads import plan_threads
from tracemend.formats import parquet
from tracemend.model import flags
from tracemend.model.summary import FileSummary
from tracemend.model.units import ABSENT
from tracemend.model.work import Work
from tracemend.query.parts import Text, read_rows
from tracemend.query.run import AlignedRun
from tracemend.scan.columns import Array
from tracemend.scan.labels import Labels
from tracemend.store import arrays
from tracemend.store.ranks import Member

_GROUP_CHUNKS = 6  # the most cached chunks in a row group
_RAW = ["args", "extra"]
_LABELS = [name for name, kind in parquet.COLUMNS.items() if kind == "string" and name not in _RAW]
_INTEGERS = [name for name, kind in parquet.COLUMNS.items() if kind != "string"]
_AS_CACHED = ("ph", "name", "cat", "status", "track", "recorded_ts", "recorded_dur")
_NOT_OF_NODES = ("ts", "dur", "ts_shift", "dur_shift", "correlation", "id", "bind_id")
_FIXED_LABELS = {
    "ph": Labels.of([None, *map(chr, range(1, 128))]),
    "status": Labels.of(parquet.STATUSES),
    "bp": Labels.of([None, "e"]),
}
_SPELLED_ID = r'(^|,)"(id|id2|bind_id)"\s*:'

Chunk = tuple[CachedChunk, Targets | None]  # an execution trace has no targets


class _File:
    """What the manifest says of a file, and what each of its tracks gives to a row."""

    def __init__(self, summary: FileSummary, members: list[Member], first_track: int) -> None:
        self.summary = summary
        self.starts = [0, *accumulate(part.rows for part in summary.parts)]
        members = sorted(members, key=lambda member: member.index)
        place = {member.index: at for at, member in enumerate(members)}
        offsets = {member.index: member.step_offset for member in members}
        self.step_offsets = np.array([offsets.get(t.segment, 0) for t in summary.tracks], np.int32)
        used = [track.segment in place for track in summary.tracks]
        self._place, self._first_track = np.cumsum(used, dtype=np.int32) - 1, first_track
        tracks = [replace(t, segment=place[t.segment]) for t in compress(summary.tracks, used)]
        origins = [parquet.Origin.of(member.segment, member.rank) for member in members]
        for origin, member in zip(origins, members, strict=True):
            origin.step_offsets = member.step_offsets if member.step_offset else origin.step_offsets
        name, facts = Path(summary.path).name, (summary.events_lost, summary.cut, summary.metadata)
        self.source = parquet.Source(name, summary.format, 0, *facts, origins, tracks)
        self.source.mixed = any(found.code == "several-writers" for found in summary.findings)
        self._ids: dict[str, Array] = {
            "rank": np.array([origins[track.segment].rank for track in tracks], np.int32),
            "pid": np.array([ABSENT if t.pid is None else t.pid for t in tracks], np.int64),
            "tid": np.array([ABSENT if t.tid is None else t.tid for t in tracks], np.int64),
        }
        self._labels = {
            "process": _distinct([track.process for track in tracks]),
            "thread": _distinct([track.thread for track in tracks]),
            "file": _distinct([name for _ in tracks]),
        }

    def columns(self, cached_track: Array) -> dict[str, Any]:
        track = self._place.take(cached_track).astype(np.intp)
        columns = {name: _numbers(values.take(track)) for name, values in self._ids.items()}
        for name, (labels, index) in self._labels.items():
            columns[name] = arrays.dictionary(labels, index.take(track))
        return columns | {"track": _numbers((track + self._first_track).astype(np.int32))}


def write_parquet(run: AlignedRun, out: IO[bytes], work: Work) -> Counter[str]:
    """Returns how many events were written. None is changed, and execution traces come along."""
    files, tracks = [], 0
    for summary, members in run.by_file() + run.by_file(nodes=True):
        files.append(_File(summary, members, tracks))
        tracks += len(files[-1].source.tracks)
    work.begin("Writing", sum(run.extent(member).events for member in run.assembly.members))
    with _writer(out) as writer:
        for file, table in parquet.few_at_once(work, partial(_group, run), _groups(run, files)):
            if table.num_rows:
                writer.write_table(table, table.num_rows)
            file.source.rows += table.num_rows
            work.advance(table.num_rows)
        sources = [file.source for file in files]
        manifest = parquet.Manifest(list(run.clocks.values()), sources, run.selections)
        writer.add_key_value_metadata(parquet.footer(manifest) | {b"pandas": _pandas_types()})
    return Counter(events=sum(source.rows for source in sources))


def _schema() -> Any:
    coded = pa.dictionary(pa.int32(), pa.string())
    return pa.schema(
        pa.field(
            name,
            coded if name in _LABELS else kind,
            nullable=name not in parquet.NEVER_NULL,
        )
        for name, kind in parquet.COLUMNS.items()
    )


def _writer(out: IO[bytes]) -> Any:
    return pq.ParquetWriter(
        out,
        _schema(),
        compression="zstd",
        compression_level=1,
        use_dictionary=_LABELS,
        column_encoding=dict.fromkeys(_INTEGERS, "DELTA_BINARY_PACKED"),
        write_statistics=["rank", "ts", "step"],
        write_page_checksum=True,
        write_batch_size=1 << 13,
        store_schema=False,
    )


def _pandas_types() -> bytes:
    """Without this, pandas turns integers with nulls into floats, which round Unix nanoseconds."""
    columns = [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": kind.title()}
        | {"metadata": None}
        for name, kind in parquet.COLUMNS.items()
        if name in _INTEGERS and name not in parquet.NEVER_NULL
    ]
    return msgspec.json.encode({"index_columns": [], "column_indexes": [], "columns": columns})


def _groups(run: AlignedRun, files: list[_File]) -> Iterator[tuple[_File, int, list[Chunk]]]:
    """A row group's chunks come from one part of a cached file, and so share their labels."""
    by_folder = {Path(file.summary.folder): file for file in files}

    def part_of(chunk: Chunk) -> tuple[_File, int]:
        file = by_folder[chunk[0].text_path.parent]
        return file, bisect_right(file.starts, chunk[0].span.start) - 1

    graphs = (cached_rows.chunks(file) for file, _ in run.by_file(nodes=True))
    nodes: Iterator[Chunk] = ((chunk, None) for chunk in chain.from_iterable(graphs))
    for key, chunks in groupby(chain(chunks_to_draw(run, plan_threads(run), 0), nodes), part_of):
        while some := list(islice(chunks, _GROUP_CHUNKS)):
            yield *key, some


def _group(run: AlignedRun, job: tuple[_File, int, list[Chunk]]) -> tuple[_File, Any]:
    file, part, chunks = job
    more, _ = read_rows(Path(file.summary.folder, file.summary.parts[part].name), ("link", "step"))
    pieces = []
    for chunk, to in chunks:
        span = slice(chunk.span.start - file.starts[part], chunk.span.stop - file.starts[part])
        step = more["step"][span]
        step = step + file.step_offsets.take(chunk.rows["track"]) * (step >= 0)
        rows, raw = _piece(chunk, to, more["link"][span], step)
        if not (kept := cached_rows.kept_rows(run, file.summary, chunk)).all():
            chosen = np.flatnonzero(kept)
            rows = {name: values[chosen] for name, values in rows.items()}
            raw = {name: column.take(arrays.numbers(chosen)) for name, column in raw.items()}
        pieces.append((rows, raw))
    rows = {name: np.concatenate([each[name] for each, _ in pieces]) for name in pieces[0][0]}
    columns = {name: pa.chunked_array([raw[name] for _, raw in pieces]) for name in _RAW}
    columns |= file.columns(rows.pop("track"))
    labels = chunks[0][0].labels | _FIXED_LABELS
    for name, values in rows.items():
        known = labels.get(name)
        columns[name] = _numbers(values) if known is None else arrays.dictionary(known, values)
    return file, pa.Table.from_arrays([columns[name] for name in parquet.COLUMNS], schema=_schema())


def _piece(
    chunk: CachedChunk, to: Targets | None, link: Array, step: Array
) -> tuple[dict[str, Array], dict[str, Any]]:
    """A chunk's columns: those of numbers, and those of raw JSON."""
    own, texts = chunk.rows, chunk.texts()
    rows = {name: own[name] for name in _AS_CACHED}
    rows["step"] = np.where(step < 0, np.int32(-(2**31)), step)
    rows["bp"] = (own["flags"] & flags.ENCLOSED != 0).view(np.uint8)
    if to is None:  # a node is all in its `args`
        rows |= dict.fromkeys(_NOT_OF_NODES, np.full(len(step), ABSENT))
        extra = pa.nulls(len(step), pa.string())
    else:
        rows |= _times(own, drawn_rows(chunk, to)[0])
        rows |= _links(link, own["flags"], texts["originals"])
        extra = _object(texts["extra"], texts["originals"])
    return rows, {"args": _or_null(texts["args"]), "extra": extra}


def _times(own: dict[str, Array], aligned: dict[str, Array]) -> dict[str, Array]:
    times = {}
    for name in ("ts", "dur"):
        times[name], times[f"{name}_shift"] = aligned[name], aligned[name] - own[name]
    return times


def _links(link: Array, marks: Array, originals: Text) -> dict[str, Array]:
    """The cache has one column for three, and there a hash for an id that is no integer."""
    marks = marks & (flags.HAS_ID | flags.INLINE_FLOW)
    if (hashed := (marks != 0) & (link < 0)).any():
        spelled = pc.match_substring_regex(arrays.strings(*originals), _SPELLED_ID)
        link = np.where(hashed & (arrays.filled(spelled.cast("int8"), 0) > 0), ABSENT, link)
    kinds = {"correlation": 0, "id": flags.HAS_ID, "bind_id": flags.HAS_ID | flags.INLINE_FLOW}
    return {name: np.where(marks == kind, link, ABSENT) for name, kind in kinds.items()}


def _object(first: Text, second: Text) -> Any:
    """For each row, one JSON object of the members in both. Each member ends in a comma."""
    (ends, text), (more_ends, more) = first, second
    text, more = text[: ends[-1]], more[: more_ends[-1]]
    text, ends = np.insert(text, np.repeat(ends[1:], np.diff(more_ends)), more), ends + more_ends
    has = np.diff(ends) > 0
    text[ends[1:][has] - 1] = ord("}")
    text = np.insert(text, ends[:-1][has], ord("{"))
    ends[1:] += np.cumsum(has, dtype=np.int32)
    return _or_null((ends, text))


def _or_null(text: Text) -> Any:
    return arrays.strings(*text, np.diff(text[0]) > 0)


def _numbers(values: Array) -> Any:
    """The least value of a type stands for null."""
    valid = values != np.iinfo(values.dtype).min
    return arrays.numbers(values, None if valid.all() else valid)


def _distinct(labels: list[str | None]) -> tuple[Labels, Array]:
    index = {label: at for at, label in enumerate(dict.fromkeys(labels))}
    return Labels.of(list(index)), np.array([index[label] for label in labels], np.int32)
