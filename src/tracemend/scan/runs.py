# mypy: ignore-errors
"""Searches and copies many runs of bytes at once (compiled). A length of -1 stands for no run."""

import cython
import numpy as np
from cython import cfunc, inline, nogil
from cython.cimports.libc.string import memchr, memcmp, memcpy

from tracemend.scan.columns import Array

Index = cython.typedef(cython.Py_ssize_t)
Bytes = cython.typedef(cython.p_const_uchar)


@cfunc
@nogil
@inline
def _begins_within(part: Bytes, size: Index, at: Bytes, last: Bytes) -> cython.bint:
    while size and (at[0] != part[0] or memcmp(at, part, size)):
        if at == last:
            return False
        at = cython.cast(Bytes, memchr(at + 1, part[0], last - at))
        if not at:
            return False
    return True


@cython.final
@cython.cclass
class Runs:
    held: cython.const[cython.uchar][::1]
    text: Bytes
    starts: cython.const[cython.int][::1]
    lengths: cython.const[cython.int][::1]

    def __init__(self, text: Array, starts: Array, lengths: Array) -> None:
        self.held, self.starts, self.lengths = text if len(text) else b" ", starts, lengths
        self.text = cython.address(self.held[0])

    def having(self, parts: tuple[str, ...], most_before: Index, most_after: Index) -> Array:
        """For each run, whether it has one of the parts with at most so many bytes around it."""
        found: cython.uchar[::1] = np.zeros(self.starts.shape[0], np.uint8)
        index: Index
        for part in [each.encode() for each in parts]:
            wanted: Bytes = part
            size: Index = len(part)
            with nogil:
                for index in range(found.shape[0]):
                    spare: Index = self.lengths[index] - size
                    first: Index = max(spare - most_after, 0)
                    last: Index = min(spare, most_before)
                    if first <= last:
                        run: Bytes = self.text + self.starts[index]
                        found[index] |= _begins_within(wanted, size, run + first, run + last)
        return np.asarray(found).view(bool)

    def needing_escapes(self) -> Array:
        """For each run, whether it has a byte that a JSON string cannot hold as it is."""
        found: cython.uchar[::1] = np.zeros(self.starts.shape[0], np.uint8)
        index: Index
        at: Index
        with nogil:
            for index in range(found.shape[0]):
                run: Bytes = self.text + self.starts[index]
                odd: cython.uchar = 0
                for at in range(self.lengths[index]):
                    odd |= (run[at] < ord(" ")) | (run[at] == ord('"')) | (run[at] == ord("\\"))
                found[index] = odd
        return np.asarray(found).view(bool)

    def packed(self, opening: bytes, closing: bytes, none: bytes) -> tuple[Array, Array]:
        lengths = np.asarray(self.lengths)
        sizes = np.where(lengths < 0, len(none), lengths + len(opening) + len(closing))
        offsets = np.zeros(len(sizes) + 1, np.int64)
        np.cumsum(sizes, out=offsets[1:])
        text: cython.uchar[::1] = np.empty(offsets[len(sizes)] + 8, np.uint8)  # read by the word
        out: cython.p_uchar = cython.address(text[0])
        before: Bytes = opening
        after: Bytes = closing
        instead: Bytes = none
        head: Index = len(opening)
        tail: Index = len(closing)
        blank: Index = len(none)
        index: Index
        with nogil:
            for index in range(self.starts.shape[0]):
                size: Index = self.lengths[index]
                if size < 0:
                    memcpy(out, instead, blank)
                    out += blank
                else:
                    memcpy(out, before, head)
                    memcpy(out + head, self.text + self.starts[index], size)
                    memcpy(out + head + size, after, tail)
                    out += head + size + tail
        ends = offsets.astype(np.int32, casting="same_value")
        return ends, np.asarray(text)[: ends[len(sizes)]]
