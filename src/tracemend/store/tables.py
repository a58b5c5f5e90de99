"""Writes a file's rows to Parquet: raw texts as chunks are scanned, and the rest at the end."""

import itertools
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tracemend.model.summary import FileSummary, Part
from tracemend.model.units import ABSENT
from tracemend.model.work import Work
from tracemend.scan.builder import Builder
from tracemend.scan.columns import TEXTS, Array
from tracemend.scan.labels import Labels
from tracemend.store.arrays import dictionary, numbers, strings
from tracemend.store.cache import writing
from tracemend.store.timeline import Sparse, Timeline
lazy from tracemend.store.end_args import EndArgs

NAME_NUMBER = "name_number"
"""SQL reads a part's `name`. All else reads this column, which indexes the file's names."""

_NAMES_FILE = "names.npy"
_PART_ROWS = 1 << 17
_TEXT_OPTIONS: dict[str, Any] = {
    "compression": "zstd",
    "compression_level": -1,
    "use_dictionary": False,
}
_VARYING = {"ts", "dur", "self_dur", "link", "parent"}  # other numbers repeat, and LZ4 is quicker
_SCANNED = ("ph", "flags", "track", "ts", "dur", "link")


def write_texts(folder: Path, number: int, chunk: Builder) -> str:
    path = folder / f"texts-{number}.parquet"
    columns = {column: strings(*getattr(chunk, column).buffers()) for column in TEXTS}
    _write(path, columns, **_TEXT_OPTIONS)
    return path.name


def read_names(file: FileSummary) -> Labels:
    return Labels.load(Path(file.folder, _NAMES_FILE))


def keep_rows(
    folder: Path, chunks: list[tuple[str, int]], kept: Array, work: Work
) -> list[tuple[str, int]]:
    """Takes the other rows out of the chunks, and out of their texts where those are stored."""

    def narrow(job: tuple[tuple[str, int], Array]) -> tuple[str, int]:
        (name, _), mask = job
        if name and not mask.all():
            with (folder / name).open("rb") as file:
                table = pq.ParquetFile(file).read(use_threads=False)
            table = table.take(numbers(np.flatnonzero(mask)))
            _write(folder / name, {column: table[column] for column in TEXTS}, **_TEXT_OPTIONS)
        return name, int(mask.sum())

    masks = np.split(kept, np.cumsum([rows for _, rows in chunks], dtype=np.int64))
    return [each for each in work.in_order(narrow, zip(chunks, masks, strict=False)) if each[1]]


def write_parts(
    folder: Path, timeline: Timeline, chunks: list[tuple[str, int]], texts: bool, work: Work
) -> list[Part]:
    parts = _parts(chunks, texts)
    if texts and not chunks:  # a table without rows still has its columns
        parts[0].texts, parts[0].text_rows = [write_texts(folder, 0, Builder(False, True, 0))], [0]
    whole = {name: getattr(timeline.rows, name) for name in _SCANNED}
    whole |= {f.name: getattr(timeline.derived, f.name) for f in fields(timeline.derived)}
    labels = {"name": timeline.events.names, "cat": Labels.of(timeline.events.cats)}
    whole[NAME_NUMBER] = timeline.rows.name
    with writing():
        timeline.events.names.save(folder / _NAMES_FILE)
    end_args = None
    if texts and timeline.ends:
        end_args = EndArgs([(folder / name, rows) for name, rows in chunks], timeline.ends)

    def write(job: tuple[Part, int]) -> None:
        part, start = job
        span = slice(start, start + part.rows)
        columns = {name: numbers(values[span]) for name, values in whole.items()}
        columns["recorded_ts"] = _sparse(timeline.recorded_ts, span)
        columns["recorded_dur"] = _sparse(timeline.recorded_dur, span)
        plain = dict.fromkeys(columns.keys() - _VARYING, "lz4")
        for name, known in labels.items():
            columns[name] = dictionary(known, getattr(timeline.rows, name)[span])
        columns["slice_args"] = end_args.joined(span) if end_args else pa.nulls(part.rows, "string")
        repeating = [name for name in labels if 4 * len(columns[name].dictionary) <= part.rows]
        _write(
            folder / part.name,
            columns,
            nullable=(*labels, "slice_args"),
            compression={"slice_args": "zstd", "name": "zstd"} | plain,
            use_dictionary=repeating,
            column_encoding=dict.fromkeys(_VARYING, "DELTA_BINARY_PACKED"),
        )

    starts = itertools.accumulate((part.rows for part in parts), initial=0)
    list(work.in_order(write, zip(parts, starts, strict=False)))
    used = {name for part in parts for name in (part.name, *part.texts)}
    for path in folder.glob("*.parquet"):
        if path.name not in used:  # from a chunk that had to be read again
            path.unlink()
    return parts


def _parts(chunks: list[tuple[str, int]], texts: bool) -> list[Part]:
    parts = [Part("rows-0.parquet", 0, [], [])]
    for name, rows in chunks:
        if parts[-1].rows >= _PART_ROWS:
            parts.append(Part(f"rows-{len(parts)}.parquet", 0, [], []))
        parts[-1].rows += rows
        if texts:
            parts[-1].texts.append(name)
            parts[-1].text_rows.append(rows)
    return parts


def _write(
    path: Path, columns: dict[str, Any], nullable: tuple[str, ...] = (), **options: Any
) -> None:
    schema = pa.schema(pa.field(key, data.type, key in nullable) for key, data in columns.items())
    table = pa.Table.from_arrays(list(columns.values()), schema=schema)
    with writing(), path.open("wb") as file:
        pq.write_table(table, file, write_statistics=False, store_schema=False, **options)


def _sparse(entries: Sparse, span: slice) -> Any:
    column = np.full(span.stop - span.start, ABSENT)
    for rows, values in entries:
        inside = (rows >= span.start) & (rows < span.stop)
        column[rows[inside] - span.start] = values[inside]
    return numbers(column)
