# mypy: ignore-errors
"""Turns the scanner's tape into columns (compiled): times, ids, interned names and raw texts.

Whatever may allocate has an `exceptval`: without one, a loop would go on without its memory.
"""

from __future__ import annotations

import cython
import numpy as np
from cython import cfunc, exceptval, inline, nogil
from cython.cimports.libc.string import memcmp, memcpy

from tracemend.model import calls, flags, units
from tracemend.scan import columns
from tracemend.scan.tape import Field

Index = cython.typedef(cython.Py_ssize_t)
Long = cython.typedef(cython.longlong)
Word = cython.typedef(cython.ulonglong)
Bytes = cython.typedef(cython.p_const_uchar)

MIXER = cython.declare(Word, 0x5851F42D4C957F2D)
MOST_DIGITS = cython.declare(Word, 10**18)
EXACT_IN_DOUBLE = cython.declare(Long, 2**53)
NULL_TEXT = cython.declare(Bytes, b"null        ")
PREFIXES = cython.declare(bytes, b"".join(b"%c%s" % (len(p), p) for p in calls.NAME_PREFIXES))
PREFIX = cython.declare(Bytes, PREFIXES)  # each after its length
INITIALS = cython.declare(
    bytes, bytes(any(p[0] == b for p in calls.NAME_PREFIXES) for b in range(256))
)
IS_INITIAL = cython.declare(Bytes, INITIALS)  # whether a prefix starts with a byte
ABSENT = cython.declare(Long, units.ABSENT)
OUT_OF_RANGE = cython.declare(Word, columns.OUT_OF_RANGE)
QUOTED_TIME = cython.declare(Index, flags.QUOTED_TIME)
UNFINISHED = cython.declare(Index, flags.UNFINISHED)
HAS_ID = cython.declare(Index, flags.HAS_ID)
WIDE_ID = cython.declare(Index, flags.WIDE_ID)
ENCLOSED = cython.declare(Index, flags.ENCLOSED)
INLINE_FLOW = cython.declare(Index, flags.INLINE_FLOW)
LOCAL_ID = cython.declare(Index, flags.LOCAL_ID)
ODD = cython.declare(Index, flags.ODD)

PH = cython.declare(Index, Field.PH)
NAME = cython.declare(Index, Field.NAME)
CAT = cython.declare(Index, Field.CAT)
PID = cython.declare(Index, Field.PID)
TID = cython.declare(Index, Field.TID)
TS = cython.declare(Index, Field.TS)
DUR = cython.declare(Index, Field.DUR)
ARGS = cython.declare(Index, Field.ARGS)
ID = cython.declare(Index, Field.ID)
ID2 = cython.declare(Index, Field.ID2)
BIND_ID = cython.declare(Index, Field.BIND_ID)
BP = cython.declare(Index, Field.BP)
LINK = cython.declare(Index, Field.LINK)
FINISHED = cython.declare(Index, Field.FINISHED)
NOTE = cython.declare(Index, Field.NOTE)
NOTED_TS = cython.declare(Index, Field.NOTED_TS)
NOTED_DUR = cython.declare(Index, Field.NOTED_DUR)
NOTED_NO_ARGS = cython.declare(Index, Field.NOTED_NO_ARGS)
OTHER = cython.declare(Index, Field.OTHER)
ITEM = cython.declare(Index, Field.ITEM)


@cfunc
@nogil
@inline
def _word(run: Bytes, length: Index) -> Word:
    """Up to eight bytes of a run, which has seven to spare after it."""
    word: Word = 0
    memcpy(cython.address(word), run, 8)
    return word << 8 * max(8 - length, 0)


@cfunc
@nogil
@inline
def _hash(run: Bytes, length: Index, mixed: Word) -> Word:
    at: Index
    for at in range(0, length, 8):
        mixed = (mixed ^ mixed >> 32 ^ _word(run + at, length - at)) * MIXER
    return (mixed ^ mixed >> 32) * MIXER


@cfunc
@nogil
@inline
def _equal(run: Bytes, other: Bytes, length: Index) -> cython.bint:
    if length <= 8:
        return length <= 0 or _word(run, length) == _word(other, length)
    return memcmp(run, other, length) == 0


@cfunc
@nogil
@inline
def _names_a_call(name: Bytes, length: Index) -> cython.bint:
    if length < 2 or not IS_INITIAL[name[1]]:
        return False
    at: Bytes = PREFIX
    while at[0] and (length <= at[0] or name[1] != at[1] or not _equal(name + 1, at + 1, at[0])):
        at += at[0] + 1
    return at[0] != 0


@cython.final
@cython.cclass
class Texts:
    """Runs of bytes, end to end. Either each is appended and ended, or all are interned."""

    arena: cython.uchar[::1]
    ends: cython.int[::1]
    slots: cython.int[:, ::1]  # a run's number plus 1, and its hash
    count: Index
    size: Index

    def __init__(self, room: Index = 1024) -> None:
        self.arena = np.empty(room + 16, np.uint8)
        self.ends = np.zeros(64, np.int32)
        self.slots = np.zeros((256, 2), np.int32)

    @cfunc
    @nogil
    @inline
    @exceptval(-1)
    def append(self, run: Bytes, length: Index, comma: cython.bint) -> cython.int:
        if self.size + length + 16 > self.arena.shape[0]:
            with cython.gil:
                self.arena = columns.grown(self.arena, 2 * (self.size + length + 16))
        memcpy(cython.address(self.arena[self.size]), run, length)
        self.arena[self.size + length] = ord(",")
        self.size += length + comma

    @cfunc
    @nogil
    @inline
    @exceptval(-1)
    def end(self) -> cython.int:
        self.count += 1
        if self.count == self.ends.shape[0]:
            with cython.gil:
                self.ends = columns.grown(self.ends, 8 * self.count)
        self.ends[self.count] = self.size

    @cfunc
    @nogil
    @inline
    @exceptval(-1)
    def intern(self, first: Bytes, length: Index, second: Bytes, more: Index) -> Index:
        """The number of a run of one or two parts, each stored with a comma after it."""
        mixed: Word = _hash(first, length, _hash(second, more, 0) if more else 0) >> 33
        mask: Index = self.slots.shape[0] - 1
        slot: Index = mixed & mask
        size: Index = length + 1 + (more + 1 if more else 0)
        while self.slots[slot, 0]:
            if self.slots[slot, 1] == cython.cast(cython.int, mixed):
                number: Index = self.slots[slot, 0] - 1
                run: Bytes = cython.address(self.arena[self.ends[number]])
                if self.ends[number + 1] - self.ends[number] == size and run[length] == ord(","):
                    if _equal(first, run, length) and _equal(second, run + length + 1, more):
                        return number
            slot = (slot + 1) & mask
        self.append(first, length, True)
        self.append(second, more, more > 0)
        self.end()
        self.slots[slot, 0], self.slots[slot, 1] = self.count, mixed
        if 4 * self.count > mask:
            with cython.gil:
                self._spread()
        return self.count - 1

    @cfunc
    @exceptval(-1)
    def _spread(self) -> cython.int:
        old: cython.int[:, ::1] = self.slots
        self.slots = np.zeros((4 * old.shape[0], 2), np.int32)
        index: Index
        for index in range(old.shape[0]):
            if old[index, 0]:
                slot: Index = old[index, 1] & self.slots.shape[0] - 1
                while self.slots[slot, 0]:
                    slot = slot + 1 & self.slots.shape[0] - 1
                self.slots[slot, 0], self.slots[slot, 1] = old[index, 0], old[index, 1]

    def absorb(self, ends: cython.int[::1], text: cython.uchar[::1]) -> columns.Array:
        """Interns runs as `buffers` gives them, and returns their numbers here."""
        numbers: cython.int[::1] = np.empty(ends.shape[0] - 1, np.int32)
        index: Index
        with nogil:
            for index in range(numbers.shape[0]):
                run: Bytes = cython.address(text[ends[index]])
                numbers[index] = self.intern(run, ends[index + 1] - ends[index] - 1, run, 0)
        return np.asarray(numbers)

    def buffers(self) -> tuple[columns.Array, columns.Array]:
        """Offsets and bytes, as Arrow lays out strings."""
        return np.asarray(self.ends)[: self.count + 1], np.asarray(self.arena)[: self.size]


@cython.final
@cython.cclass
class Builder:
    """The rows of one chunk. Without `keep_texts`, only the `kept` ones have their args."""

    names = cython.declare(Texts, visibility="readonly")
    cats = cython.declare(Texts, visibility="readonly")
    tracks = cython.declare(Texts, visibility="readonly")  # a pid, then a tid
    args = cython.declare(Texts, visibility="readonly")
    extra = cython.declare(Texts, visibility="readonly")
    originals = cython.declare(Texts, visibility="readonly")
    kept = cython.declare(Texts, visibility="readonly")  # rows of metadata and of calls, as int64
    count = cython.declare(Index, visibility="readonly")
    table: Long[:, ::1]  # in the order of columns.NAMES
    nodes: cython.bint
    keep_texts: cython.bint

    # The item in hand.
    text: cython.const[cython.uchar][::1]
    key: Index[32]
    start: Index[32]
    end: Index[32]
    present: Index
    inexact: Index
    flags: Index

    def __init__(self, nodes: cython.bint, keep_texts: cython.bint, size: Index) -> None:
        self.nodes, self.keep_texts = nodes, keep_texts
        self.names, self.cats, self.tracks, self.kept = Texts(), Texts(), Texts(), Texts()
        self.args, self.extra, self.originals = Texts(size * keep_texts), Texts(), Texts()
        self.table = np.empty((size // 128 + 1, len(columns.NAMES)), np.int64)

    def add(
        self, text: object, tape: cython.int[:, ::1], count: Index, offset: Long, length: Index = 0
    ) -> None:
        """Adds the items on a tape. `offset` is the text's place in the file, and `length` that of
        an item as it stands there, if the text is a mended copy."""
        self.text = text
        entry: Index
        with nogil:
            for entry in range(count):
                field: Index = tape[entry, 0]
                self.present |= 1 << field
                self.key[field], self.start[field] = tape[entry, 1], tape[entry, 2]
                self.end[field] = tape[entry, 3]
                if field == OTHER:
                    self._copy_member(self.extra, field)
                elif field == ITEM:
                    self._row(offset, length)
        self.text = None

    def columns(self) -> columns.Columns:
        table = np.asarray(self.table)[: self.count]
        self.table = None
        return columns.Columns(*(table[:, i].astype(kind) for i, kind in enumerate(columns.TYPES)))

    @cfunc
    @nogil
    @exceptval(-1)
    def _row(self, offset: Long, length: Index) -> cython.int:
        row: Index = self.count
        if row == self.table.shape[0]:
            with cython.gil:
                self.table = columns.grown(self.table, 2 * row)
        self.flags = self.inexact = 0
        ph: Index = 0
        if self._first(PH) == ord('"') and self.end[PH] - self.start[PH] == 3:
            ph = self.text[self.start[PH] + 1]
        else:
            self.inexact |= 1 << PH
        size: Index = 0
        more: Index = 0
        label: Bytes = self._label(NAME, cython.address(size))
        self.table[row, 2] = self.names.intern(label, size, label, 0)
        kept: cython.bint = ph == ord("M") or _names_a_call(label, size)
        label = self._label(CAT, cython.address(size))
        self.table[row, 3] = self.cats.intern(label, size, label, 0)
        label = self._label(PID, cython.address(size))
        tid: Bytes = self._label(TID, cython.address(more))
        self.table[row, 4] = self.tracks.intern(label, size, tid, more)
        if self.nodes:
            self.table[row, 5], self.table[row, 6] = self._decimal(ID, 0), ABSENT
            self.table[row, 7] = self._decimal(LINK, 0)
            self._copy(self.args, self.start[ITEM], self.end[ITEM] * self.keep_texts)
        else:
            self.table[row, 5] = self._time(NOTED_TS if self._first(NOTED_TS) else TS)
            self.table[row, 6] = self._time(NOTED_DUR if self._first(NOTED_DUR) else DUR)
            self.table[row, 7] = self._link(ph)
            self.flags |= UNFINISHED * (self._first(FINISHED) == ord("f"))
            if self._first(BP) == ord('"') and self.text[self.start[BP] + 1] == ord("e"):
                self.flags |= ENCLOSED
            else:
                self.inexact |= 1 << BP
            if kept:
                self.kept.append(cython.cast(Bytes, cython.address(row)), 8, False)
            if self.keep_texts or kept:
                self._args()
            field: Index
            if self.inexact & self.present:
                labels: Index = 1 << NAME | 1 << CAT | 1 << PID | 1 << TID | 1 << ARGS
                self.flags |= ODD * (self.inexact & self.present & labels != 0)
                for field in range(OTHER):
                    if self.inexact & self.present & 1 << field:
                        self._copy_member(self.originals, field)
        self.table[row, 0], self.table[row, 1] = ph, self.flags
        self.table[row, 8] = offset + self.start[ITEM]
        self.table[row, 9] = length or self.end[ITEM] - self.start[ITEM]
        self.args.end()
        if self.keep_texts:
            self.extra.end()
            self.originals.end()
        self.count += 1
        self.present = 0

    @cfunc
    @nogil
    @inline
    def _first(self, field: Index) -> Index:
        """The first byte of a field's value, which tells its type, or 0."""
        return self.text[self.start[field]] if self.present & 1 << field else 0

    @cfunc
    @nogil
    @inline
    @exceptval(-1)
    def _copy(self, texts: Texts, start: Index, end: Index) -> cython.int:
        if end > start:
            texts.append(cython.address(self.text[start]), end - start, False)

    @cfunc
    @nogil
    @exceptval(-1)
    def _copy_member(self, texts: Texts, field: Index) -> cython.int:
        if self.keep_texts:
            key: Index = self.key[field]
            texts.append(cython.address(self.text[key]), self.end[field] - key, True)

    @cfunc
    @nogil
    @inline
    def _label(self, field: Index, length: cython.pointer[Index]) -> Bytes:
        """A scalar as it is spelled, or null."""
        first: cython.uchar = self._first(field)
        if first in b"\0{[":
            self.inexact |= 1 << field
            length[0] = 4
            return NULL_TEXT
        length[0] = self.end[field] - self.start[field]
        return cython.address(self.text[self.start[field]])

    @cfunc
    @nogil
    @exceptval(-1)
    def _args(self) -> cython.int:
        """Copies args without the space inside their braces, and without our writer's note."""
        if self._first(ARGS) != ord("{"):
            self.inexact |= 1 << ARGS
            return 0
        start: Index = self.start[ARGS] + 1
        end: Index = self.end[ARGS] - 1
        while self.text[start] <= ord(" "):
            start += 1
        while end > start and self.text[end - 1] <= ord(" "):
            end -= 1
        if self._first(NOTE) == ord("{") and self.end[NOTE] == end:
            self.inexact |= 1 << NOTE
            if self._first(NOTED_NO_ARGS):
                return 0
            end = self.key[NOTE]
            while end > start and self.text[end - 1] in b", \n\r\t":
                end -= 1
        self._copy(self.args, self.start[ARGS], self.start[ARGS] + 1)
        self._copy(self.args, start, end)
        self._copy(self.args, self.end[ARGS] - 1, self.end[ARGS])

    @cfunc
    @nogil
    @exceptval(-1, check=True)
    def _link(self, ph: cython.uchar) -> Long:
        """The id that joins an event to others. One that is no plain integer gets hashed."""
        field: Index = ID if self._first(ID) else ID2
        if ph not in b"stfbenSTpF":
            if self._first(field):
                self._copy_member(self.extra, field)
            field = BIND_ID
        elif self._first(BIND_ID):
            self._copy_member(self.extra, BIND_ID)
        if not self._first(field):
            correlation: Long = self._decimal(LINK, 0)
            self.inexact &= ~(1 << LINK)
            return correlation
        self.flags |= HAS_ID | INLINE_FLOW * (field == BIND_ID)
        link: Long = self._decimal(field, 0)
        start: Index = self.start[field]
        length: Index = self.end[field] - start
        if link > EXACT_IN_DOUBLE and self._first(field) != ord('"'):
            self.flags |= WIDE_ID
        if not self.inexact & 1 << field:
            return link
        if self._first(field) == ord("{"):  # {"local": id} or {"global": id}
            while length > 1 and self.text[start] != ord('"'):
                start, length = start + 1, length - 1
            self.flags |= LOCAL_ID * (self.text[start + 1] == ord("l"))
        return -2 - cython.cast(Long, _hash(cython.address(self.text[start]), length, 0) >> 2)

    @cfunc
    @nogil
    @inline
    def _time(self, field: Index) -> Long:
        time: Long = self._decimal(field, 3)
        if time != ABSENT and self._first(field) == ord('"'):
            self.flags |= QUOTED_TIME
        if field > DUR:  # the note is copied whole
            self.inexact &= ~(1 << field)
        return time

    @cfunc
    @nogil
    def _decimal(self, field: Index, scale: Index) -> Long:
        """A number, bare or quoted, times 10**scale: read from its digits and rounded."""
        if not self._first(field):
            return ABSENT
        quoted: Index = self._first(field) == ord('"')
        negative: Index = self.text[self.start[field] + quoted] == ord("-")
        first: Index = self.start[field] + quoted + negative
        at: Index = first
        value: Word = 0
        exact: cython.bint = True
        fraction: cython.bint = False
        while at - first < 18 and self.text[at] in b"0123456789":  # too few to overflow
            value = value * 10 + self.text[at] - ord("0")
            at += 1
        while True:
            digit: Word = self.text[at] - ord("0")
            if digit > 9:
                if fraction or self.text[at] != ord("."):
                    break
                fraction = True
            elif value < MOST_DIGITS:
                value = value * 10 + digit
                scale -= fraction
            else:
                exact &= digit == 0
                scale += not fraction
            at += 1
        if at > first and self.text[at] in b"eE":
            sign: Index = -1 if self.text[at + 1] == ord("-") else 1
            at += 2 if self.text[at + 1] in b"+-" else 1
            exponent: Index = 0
            while self.text[at] in b"0123456789":
                exponent = min(exponent * 10 + self.text[at] - ord("0"), 99)
                at += 1
            scale += sign * exponent
        if at != self.end[field] - quoted or at - first <= fraction:
            self.inexact |= 1 << field
            return ABSENT
        while scale > 0 and 0 < value < OUT_OF_RANGE:
            value, scale = value * 10 if value < OUT_OF_RANGE // 8 else OUT_OF_RANGE, scale - 1
        while scale < 0 and value:
            exact &= value % 10 == 0
            value, scale = (value + 5 * (scale == -1)) // 10, scale + 1
        if value >= OUT_OF_RANGE:
            value, exact = OUT_OF_RANGE, False
        self.inexact |= (not exact) << field
        return -cython.cast(Long, value) if negative else value
