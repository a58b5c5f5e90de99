# mypy: ignore-errors
"""Protobuf messages from columns: a message per row, a field per column (compiled)."""

from collections.abc import Sequence
from typing import NamedTuple

import cython
import numpy as np
from cython import cfunc, inline, nogil
from cython.cimports.libc.string import memcpy

from tracemend.model import units
from tracemend.scan.columns import Array

Index = cython.typedef(cython.Py_ssize_t)
Long = cython.typedef(cython.longlong)
Word = cython.typedef(cython.ulonglong)

ABSENT = cython.declare(Long, units.ABSENT)


class Texts(NamedTuple):
    """Stretches of `text`. A row without one has an ABSENT size."""

    text: Array
    start: Array
    size: Array

    def take(self, rows: Array) -> Texts:
        """Row -1 has none."""
        sizes = np.where(rows < 0, units.ABSENT, self.size[rows])
        return Texts(self.text, self.start[rows], sizes)


def texts_of(strings: Sequence[str | None]) -> Texts:
    encoded = [units.encodable(each or "").encode() for each in strings]
    sizes = np.array(list(map(len, encoded)), np.int64)
    missing = np.array([each is None for each in strings], bool)
    text = np.frombuffer(b"".join(encoded), np.uint8)
    return Texts(text, np.cumsum(sizes) - sizes, np.where(missing, units.ABSENT, sizes))


def messages(*fields: tuple[bytes, Array | Texts]) -> Texts:
    """Each field is its key and then a varint, or a length and a text. ABSENT leaves it out,
    and a row without fields has no message. The messages lie one after the other."""
    columns = [_Field(key, values) for key, values in fields]
    sizes = np.zeros(columns[0].rows(), np.int64)
    for column in columns:
        column.measure(sizes)
    starts = np.cumsum(sizes) - sizes
    out, cursors = np.empty(sizes.sum(), np.uint8), starts.copy()
    for column in columns:
        column.write(out, cursors)
    return Texts(out, starts, np.where(sizes > 0, sizes, units.ABSENT))


@cfunc
@nogil
@inline
def _varint_size(value: Word) -> Index:
    size: Index = 1
    while value > 127:
        value >>= 7
        size += 1
    return size


@cython.final
@cython.cclass
class _Field:
    key: cython.const[cython.uchar][::1]
    number: cython.const[cython.longlong][::1]
    start: cython.const[cython.longlong][::1]
    text: cython.const[cython.uchar][::1]
    has_text: cython.bint

    def __init__(self, key: bytes, values: Array | Texts) -> None:
        self.key, self.has_text = key, isinstance(values, Texts)
        if self.has_text:
            self.text, self.start = values.text, np.ascontiguousarray(values.start, np.int64)
        self.number = np.ascontiguousarray(values.size if self.has_text else values, np.int64)

    def rows(self) -> int:
        return self.number.shape[0]

    def measure(self, sizes: Long[::1]) -> None:
        row: Index
        with nogil:
            for row in range(sizes.shape[0]):
                number: Long = self.number[row]
                if number != ABSENT:
                    sizes[row] += self.key.shape[0] + _varint_size(number) + number * self.has_text

    def write(self, out: cython.uchar[::1], cursors: Long[::1]) -> None:
        row: Index
        with nogil:
            for row in range(cursors.shape[0]):
                number: Long = self.number[row]
                if number == ABSENT:
                    continue
                at: Index = cursors[row]
                if self.key.shape[0]:
                    memcpy(cython.address(out[at]), cython.address(self.key[0]), self.key.shape[0])
                    at += self.key.shape[0]
                rest: Word = number
                while rest > 127:
                    out[at] = rest & 127 | 128
                    rest >>= 7
                    at += 1
                out[at] = rest
                at += 1
                if self.has_text and number:
                    source: cython.p_const_uchar = cython.address(self.text[self.start[row]])
                    memcpy(cython.address(out[at]), source, number)
                    at += number
                cursors[row] = at
