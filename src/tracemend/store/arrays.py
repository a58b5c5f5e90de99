"""Between numpy's arrays and Arrow's, without copies. Arrow's own converters import pandas."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tracemend.scan.columns import Array
from tracemend.scan.labels import Labels


def numbers(values: Array, valid: Array | None = None) -> Any:
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [_bits(valid), pa.py_buffer(values)])


def strings(ends: Array, text: Array | bytes, valid: Array | None = None) -> Any:
    buffers = [_bits(valid), pa.py_buffer(ends), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.string(), len(ends) - 1, buffers)


def listed(texts: Sequence[bytes]) -> Any:
    ends = np.fromiter(itertools.accumulate(map(len, texts), initial=0), np.int32)
    return strings(ends, b"".join(texts))


def labels(column: Any) -> Labels:
    """From strings without nulls."""
    _, offsets, text = column.buffers()
    ends = np.frombuffer(offsets or bytes(4), np.int32, len(column) + 1, 4 * column.offset)
    return Labels(np.frombuffer(text or b"", np.uint8), ends[:-1], np.diff(ends))


def filled(column: Any, null: int) -> Array:
    """A column of integers, as int64."""
    kind, start, count = str(column.type), column.offset, len(column)
    bits, data = column.buffers()
    values = np.frombuffer(data or b"", kind)[start : start + count].astype(np.int64)
    if column.null_count:
        valid = np.unpackbits(np.frombuffer(bits, np.uint8), bitorder="little")
        values[valid[start : start + count] == 0] = null
    return values


def _bits(valid: Array | None) -> Any:
    return None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))


def dictionary(labels: Labels, indexes: Array) -> Any:
    """From a column of label numbers."""
    labels, indexes = labels.fewer(indexes)
    known = labels.lengths >= 0
    valid = None if known.all() else known.take(indexes)
    indices = numbers(indexes.astype(np.int32, copy=False), valid)
    return pa.DictionaryArray.from_arrays(indices, strings(*labels.packed()), safe=False)
