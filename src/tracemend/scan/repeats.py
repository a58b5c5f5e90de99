# mypy: ignore-errors
"""Applies known remedies to runs of damaged items (compiled). What they are is for `remedies.py`.

A writer that breaks one event breaks them all alike, and only their numbers differ. So an item is
reduced to its pattern, with a HOLE for each number or digit, and each pattern is mended once.
"""

from collections import Counter
from collections.abc import Callable

import cython
import numpy as np
from cython import cfunc, inline
from cython.cimports.libc.string import memchr, memcmp, memcpy

from tracemend.model.findings import MOST_PLACES
from tracemend.scan import columns, limits
from tracemend.scan.damage import Fault

Index = cython.typedef(cython.Py_ssize_t)
Bytes = cython.typedef(cython.p_const_uchar)

HOLE = b"9"
REACH = 8192  # an item, its separator and the next item's first key lie within this

DIGIT = cython.declare(cython.uchar, ord(HOLE))
LONGEST = cython.declare(Index, REACH // 2)
PLACES = cython.declare(Index, MOST_PLACES)
PADDING = cython.declare(Index, limits.PADDING)
MOST_SOUND = cython.declare(Index, 16)  # in a row; then the scanner alone is quicker
EACH_BYTE = cython.declare(cython.const[cython.ulonglong], 0x0101010101010101)

Hole = cython.struct(place=cython.int, start=cython.int, length=cython.int)


def item_end(text: cython.const[cython.uchar][::1], at: Index, size: Index) -> int:
    """Where the item at `at` ends, going by the next one that starts alike, or 0."""
    return _item_end(cython.address(text[0]), at, size)


@cfunc
def _item_end(text: Bytes, at: Index, size: Index) -> Index:
    key: Index = at + 1
    while key < at + 32 and text[key] in b" \n\r\t":
        key += 1
    if text[at] != ord("{") or text[key] != ord('"'):
        return 0
    head: Index = key + 5 - at  # such as `{"ph":`
    last: Index = min(at + LONGEST, size - head)
    after: Index = at + 1
    while after < last:
        found: Bytes = cython.cast(Bytes, memchr(text + after, ord("{"), last - after))
        if not found:
            break
        end: Index = found - text
        after = end + 1
        if not memcmp(found, text + at, head):
            while text[end - 1] in b", \n\r\t":
                end -= 1
            if text[end - 1] == ord("}"):
                return end
    return 0


@cfunc
@inline
def _is_digit(byte: cython.uchar) -> cython.bint:
    return byte in b"0123456789"


@cfunc
@inline
def _copy_to_digit(text: Bytes, size: Index, out: cython.p_uchar) -> Index:
    """Copies eight bytes at a time, and returns how many lie before the first digit."""
    at: Index = 0
    while at < size:
        word: cython.ulonglong = 0
        memcpy(cython.address(word), text + at, 8)
        memcpy(out + at, cython.address(word), 8)
        word ^= EACH_BYTE * ord("0")
        marks: cython.ulonglong = word - EACH_BYTE * 10 & ~word & EACH_BYTE * 0x80
        if marks:
            at += ((marks - 1 & ~marks) >> 7 & EACH_BYTE) * EACH_BYTE >> 56
            break
        at += 8
    return min(at, size)


@cython.final
@cython.cclass
class Repeater:
    """Serves one chunk. `text` is the last run, mended, and `spans` where its items lie."""

    faults: list  # the chunk's. They get only the first of each code.
    patches = cython.declare(list, visibility="readonly")  # as `packed_edits` takes them
    counts: dict
    mended: cython.uchar[::1]
    places: cython.longlong[:, ::1]
    size: Index
    count: Index

    # The item in hand, with the separator before it.
    pattern: cython.uchar[8192]
    holes: Hole[8192]

    def __init__(self, faults: list) -> None:
        self.faults, self.counts = faults, {}
        self.mended, self.places = np.empty(PADDING, np.uint8), np.empty((64, 2), np.int64)

    @property
    def text(self) -> columns.Array:
        return np.asarray(self.mended)[: self.size + PADDING]

    @property
    def spans(self) -> columns.Array:
        return np.asarray(self.places)[: self.count]

    def unplaced(self) -> Counter:
        return +Counter({code: count - PLACES for code, count in self.counts.items()})

    def run(
        self,
        text: cython.const[cython.uchar][::1],
        end: Index,
        stop: Index,
        size: Index,
        offset: cython.longlong,
        remedy_for: Callable,
    ) -> int:
        """Mends the items after `end` that start before `stop`, and returns where the last ends."""
        self.size, self.count, self.patches = 0, 0, []
        sound: Index = 0
        damage_at: Index = end  # where the damaged items in hand start, and where their text does
        patch_at: Index = 0
        while sound < MOST_SOUND:
            at: Index = end
            while at < end + 256 and text[at] in b", \n\r\t":
                at += 1
            after: Index = _item_end(cython.address(text[0]), at, size) if at < stop else 0
            if not after:
                break
            length: Index = self._reduce(cython.address(text[end]), after - end)
            remedy = remedy_for(cython.cast(cython.p_char, self.pattern)[:length])
            if remedy is None:
                break
            mended, faults = remedy
            if not faults:
                self._edit(offset + damage_at, offset + end, patch_at)
            self._fill(mended, cython.address(text[end]), after - end)
            if not faults:
                damage_at, patch_at = after, self.size
            for code, place in faults:
                seen: Index = self.counts.get(code, 0) + 1
                self.counts[code] = seen
                if seen <= PLACES:
                    self.faults.append(Fault(code, offset + end + self._origin(place)))
            if self.count == self.places.shape[0]:
                self.places = columns.grown(self.places, 4 * self.count)
            self.places[self.count, 0], self.places[self.count, 1] = offset + at, after - at
            self.count += 1
            end, sound = after, 0 if faults else sound + 1
        self._edit(offset + damage_at, offset + end, patch_at)
        self.text[self.size :] = 0
        return end

    @cfunc
    def _edit(self, start: cython.longlong, end: cython.longlong, patch_at: Index) -> object:
        if start < end:
            self.patches.append((start, end, patch_at, self.size))

    @cfunc
    def _reduce(self, item: Bytes, size: Index) -> Index:
        """A plain number is one hole. In any other, each digit is, but for a leading zero."""
        length: Index = 0
        at: Index = 0
        odd_until: Index = 0
        hole: cython.pointer[Hole] = self.holes
        while True:
            plain: Index = _copy_to_digit(item + at, size - at, self.pattern + length)
            at, length = at + plain, length + plain
            if at == size:
                hole.place = size + 1  # ends the list
                return length
            end: Index = at + 1
            zero: cython.bint = item[at] == ord("0")
            if at >= odd_until:
                marks: Index = 0
                while _is_digit(item[end]) or (item[end] in b".," and _is_digit(item[end + 1])):
                    marks += 2 * (item[end] == ord(",")) + (item[end] == ord("."))
                    end += 1
                apart: cython.bint = item[at - 1] in b" :,[(" and item[end] in b' \n\r,]})"'
                if marks > 1 or not apart or (zero and _is_digit(item[at + 1])):
                    odd_until, end = end, at + 1
            if at < odd_until and zero and item[at - 1] not in b".0123456789":
                self.pattern[length] = ord("0")
            else:
                self.pattern[length] = DIGIT
                hole.place, hole.start, hole.length = length, at, end - at
                hole += 1
            at, length = end, length + 1

    @cfunc
    def _origin(self, place: Index) -> Index:
        """Where a byte of the pattern lies in the item."""
        hole: cython.pointer[Hole] = self.holes
        origin: Index = place
        while hole.place < place:
            origin += hole.length - 1
            hole += 1
        return origin

    @cfunc
    @cython.exceptval(check=True)
    def _fill(self, mended: bytes, item: Bytes, size: Index) -> cython.void:
        """Adds a mended pattern to the text, with the item's numbers in its holes."""
        room: Index = self.size + len(mended) + size + PADDING
        if room > self.mended.shape[0]:
            self.mended = columns.grown(self.mended[: self.size], 16 * room)
        out: cython.p_uchar = cython.address(self.mended[self.size])
        hole: cython.pointer[Hole] = self.holes
        rest: Bytes = mended
        end: Bytes = rest + len(mended)
        while True:
            found: Bytes = cython.cast(Bytes, memchr(rest, DIGIT, end - rest))
            if not found:
                break
            memcpy(out, rest, found - rest)
            memcpy(out + (found - rest), item + hole.start, hole.length)
            out, rest = out + (found - rest) + hole.length, found + 1
            hole += 1
        memcpy(out, rest, end - rest)
        self.size = out + (end - rest) - cython.address(self.mended[0])
