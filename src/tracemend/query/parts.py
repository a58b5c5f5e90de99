"""Reads the cache's Parquet files back as plain arrays."""

from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from tracemend.scan.columns import Array

Cats = list[str | None]
Text = tuple[Array, Array]
"""A column of strings: offsets, and bytes."""


def read_rows(path: Path, wanted: Container[str]) -> tuple[dict[str, Any], Cats]:
    """`cat` indexes the categories, whose last entry stands for none. Numbers come as numpy
    arrays, and `slice_args` as an Arrow array."""
    rows, cats = read_columns(path, wanted, ["cat"]), []
    for name, column in rows.items():
        if name == "cat":
            cats = [*column.dictionary.to_pylist(), None]
            rows[name] = _numbers(column.indices)
            if column.null_count:
                bits = np.frombuffer(column.buffers()[0], np.uint8)
                valid = np.unpackbits(bits, count=len(column), bitorder="little")
                rows[name] = np.where(valid, rows[name], np.int32(len(column.dictionary)))
        elif name != "slice_args":
            rows[name] = _numbers(column)
    return rows, cats


def read_columns(
    path: Path, wanted: Container[str], dictionaries: list[str] | None = None
) -> dict[str, Any]:
    with path.open("rb") as opened:
        file = pq.ParquetFile(opened, read_dictionary=dictionaries, pre_buffer=False)
        table = file.read([name for name in file.schema.names if name in wanted], use_threads=False)
    return {name: _whole(table[name]) for name in table.column_names}


def text_of(column: Any) -> Text:
    _, ends, text = column.buffers()
    offsets = np.frombuffer(ends, np.int32, len(column) + 1, 4 * column.offset)
    return offsets, np.frombuffer(text or b"", np.uint8)


def _whole(column: Any) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _numbers(column: Any) -> Array:
    return np.frombuffer(column.buffers()[1], str(column.type), len(column))
