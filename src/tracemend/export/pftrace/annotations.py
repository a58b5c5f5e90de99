# mypy: ignore-errors
"""Turns the raw JSON of cached rows into Perfetto's debug annotations and counter values
(compiled). Each step takes a position and returns the one after what it read. The scanner has
validated the text, but nothing here depends on that: reading stops where the text is not JSON."""

import cython
import numpy as np
from cython import cfunc, nogil
from cython.cimports.libc.math import NAN
from cython.cimports.libc.stdio import sprintf
from cython.cimports.libc.stdlib import strtod
from cython.cimports.libc.string import memcmp, memcpy, memmove

from tracemend.scan import limits
from tracemend.scan.columns import Array

Index = cython.typedef(cython.Py_ssize_t)
Long = cython.typedef(cython.longlong)
Word = cython.typedef(cython.ulonglong)
Bytes = cython.typedef(cython.p_const_uchar)

MAX_DEPTH = cython.declare(Index, limits.MAX_DEPTH)
MIXER = cython.declare(Word, 0x5851F42D4C957F2D)
UNESCAPED = cython.declare(cython.uchar[256], list(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t")))

# Tags: a field's number times 8, plus its wire type.
ANNOTATION = cython.declare(cython.const[cython.int], 4 << 3 | 2)  # of TrackEvent
NAME_IID = cython.declare(cython.const[cython.int], 1 << 3)  # of DebugAnnotation
KEYS = cython.declare(cython.const[cython.int], 3 << 3 | 2)  # of InternedData
STRINGS = cython.declare(cython.const[cython.int], 29 << 3 | 2)

GROWTH = 8
"""No byte of JSON makes more bytes of protobuf."""

Member = cython.struct(row=Long, key=Long, string=Long, number=cython.double, initial=Long)
MEMBER = np.dtype([("row", "q"), ("key", "q"), ("string", "q"), ("number", "d"), ("initial", "q")])
"""`key` and `string` are for `texts`. `number` is NaN unless the value is one, bare or quoted."""

Interned = cython.struct(tag=cython.int, iid=cython.int, start=Index, length=Index)
# Events of one name repeat their keys in the same order, and many of their values. `lead` is the
# length of the text before the value, and `length` includes the delimiter after it.
Seen = cython.struct(text=Bytes, lead=Index, length=Index, iid=Index, start=Index, size=Index)


@cython.final
@cython.cclass
class Wire:
    """Protobuf, as it is written."""

    data: cython.uchar[::1]
    size: Index

    def __init__(self, room: Index) -> None:
        self.data = np.empty(room, np.uint8)

    @cfunc
    @nogil
    def varint(self, value: Word) -> cython.void:
        at: Index = self.size
        while value > 0x7F:
            self.data[at] = value & 0x7F | 0x80
            at, value = at + 1, value >> 7
        self.data[at], self.size = value, at + 1

    @cfunc
    @nogil
    def number(self, tag: Index, value: Word) -> cython.void:
        self.varint(tag)
        self.varint(value)

    @cfunc
    @nogil
    def put(self, run: cython.p_const_void, length: Index) -> cython.void:
        memcpy(cython.address(self.data[self.size]), run, length)
        self.size += length

    @cfunc
    @nogil
    def open(self, tag: Index) -> Index:
        self.number(tag, 0)
        return self.size

    @cfunc
    @nogil
    def close(self, start: Index) -> cython.void:
        """Fills in the length of what was opened. Most fit the one byte that was kept for it."""
        length: Index = self.size - start
        more: Index = 0
        while length >> 7 * (more + 1):
            more += 1
        if more:
            content: cython.p_uchar = cython.address(self.data[start])
            memmove(content + more, content, length)
        self.size = start - 1
        self.varint(length)
        self.size += length

    @cfunc
    @nogil
    def character(self, code: Index) -> cython.void:
        followers: Index = (code > 0x7F) + (code > 0x7FF) + (code > 0xFFFF)
        self.data[self.size] = code >> 6 * followers | (0xFF80 >> followers & 0xFF) * (code > 0x7F)
        at: Index
        for at in range(1, followers + 1):
            self.data[self.size + at] = 0x80 | code >> 6 * (followers - at) & 0x3F
        self.size += followers + 1

    def written(self) -> Array:
        return np.asarray(self.data)[: self.size]


@cython.final
@cython.cclass
class Column:
    ends: cython.const[cython.int][::1]
    text: cython.const[cython.uchar][::1]

    def __init__(self, ends: Array, text: Array) -> None:
        self.ends, self.text = ends, text


@cython.final
@cython.cclass
class Annotator:
    """`interned` gathers the keys and strings that annotations refer to, as an InternedData."""

    interned = cython.declare(Wire, visibility="readonly")
    lone_surrogates = cython.declare(Index, visibility="readonly")
    out: Wire
    scratch: Wire  # the string or number in hand
    slots: Interned[8192]
    seen: Seen[2048]
    last: cython.pointer[Interned]
    count: Index
    real: cython.double
    text: Bytes
    stop: Index

    def __init__(self, rows: Index, size: Index) -> None:
        """`size` is that of all the text which will be read."""
        self.out, self.scratch = Wire(GROWTH * size + 32 * (rows + 1)), Wire(size + 64)
        self.interned = Wire(GROWTH * size + 32 * (rows + 1))

    def annotations(
        self, chosen: Long[::1], names: Array, args: Column, slice_args: Column, notes: Column
    ) -> tuple[Array, Array]:
        """For each chosen row, its args and note as fields of a TrackEvent: offsets, and bytes."""
        name: cython.const[cython.int][::1] = names
        ends: Long[::1] = np.full(len(chosen) + 1, self.out.size)
        index: Index
        with nogil:
            for index in range(chosen.shape[0]):
                if self._take(slice_args, chosen[index]) or self._take(args, chosen[index]):
                    self._args(name[chosen[index]])
                if self._take(notes, chosen[index]):
                    self._note()
                ends[index + 1] = self.out.size
        return np.asarray(ends), self.out.written()

    def members(self, chosen: Long[::1], column: Column) -> Array:
        """A MEMBER for each one in the chosen rows, which hold objects or lists of members."""
        found = Wire(MEMBER.itemsize * (len(column.text) // 4 + len(chosen) + 1))
        member = cython.declare(Member)
        index: Index
        with nogil:
            for index in range(chosen.shape[0]):
                self._take(column, chosen[index])
                at: Index = self._space(self._at(0) == ord("{"))
                while self._at(at) == ord('"'):
                    at = self._key(at)
                    member = Member(chosen[index], self._place(), 0, NAN, self._at(at))
                    quoted: cython.bint = member.initial == ord('"')
                    end: Index = self._decimal(at + quoted)
                    if end > at + quoted and (not quoted or self._at(end) == ord('"')):
                        member.number = self.real
                    at = self._next(self._skip(at))
                    member.string = self._place() if quoted else 0
                    found.put(cython.address(member), cython.sizeof(Member))
        return found.written().view(MEMBER)

    def texts(self, places: Array) -> tuple[list[str], Array]:
        """The keys or strings of members: a list of texts, and the index of each in it."""
        places, index = np.unique(places, return_inverse=True)
        data = self.interned.written().data
        return [str(data[at >> 32 :][: at & 0xFFFFFFFF], "utf-8") for at in places.tolist()], index

    @cfunc
    @nogil
    def _place(self) -> Long:
        return self.last.start << 32 | self.last.length

    @cfunc
    @nogil
    def _take(self, column: Column, row: Index) -> cython.bint:
        self.stop = column.ends[row + 1] - column.ends[row]
        if self.stop:
            self.text = cython.address(column.text[column.ends[row]])
        return self.stop > 0

    @cfunc
    @nogil
    def _at(self, at: Index) -> Index:
        return self.text[at] if at < self.stop else 0

    @cfunc
    @nogil
    def _space(self, at: Index) -> Index:
        while at < self.stop and self.text[at] <= ord(" "):
            at += 1
        return at

    @cfunc
    @nogil
    def _next(self, at: Index) -> Index:
        """From the end of a value to the next one, or to the closing bracket."""
        at = self._space(at)
        if self._at(at) == ord(","):
            return self._space(at + 1)
        return at if self._at(at) in b"]}" else self.stop

    @cfunc
    @nogil
    def _has(self, at: Index, run: cython.p_const_void, length: Index) -> cython.bint:
        return 0 < length <= self.stop - at and not memcmp(self.text + at, run, length)

    @cfunc
    @nogil
    def _skip(self, at: Index) -> Index:
        size: Index = self.out.size
        at, self.out.size = self._value(at, 1), size
        return at

    @cfunc
    @nogil
    def _args(self, name: Index) -> cython.void:
        at: Index = self._space(1)
        slot: Index = 23 * name
        while self._at(at) == ord('"'):
            slot += 1
            seen: cython.pointer[Seen] = cython.address(self.seen[slot & 2047])
            if self._has(at, seen.text, seen.length):
                self.out.put(cython.address(self.out.data[seen.start]), seen.size)
                at = self._space(at + seen.length)
                continue
            surrogates: Index = self.lone_surrogates
            if not self._has(at, seen.text, seen.lead):
                seen.lead, seen.iid = self._key(at) - at, self.last.iid
            seen.text, seen.start = self.text + at, self.out.size
            start: Index = self.out.open(ANNOTATION)
            self.out.number(NAME_IID, seen.iid)
            end: Index = self._next(self._value(self._space(at + seen.lead), 1))
            self.out.close(start)
            seen.size, seen.length = (
                self.out.size - seen.start,
                end - at + (self._at(end) != ord('"')),
            )
            if end >= self.stop or surrogates != self.lone_surrogates:
                seen.lead = seen.length = 0
            at = end

    @cfunc
    @nogil
    def _note(self) -> cython.void:
        """Writes a list of members under one key, but for an instant's scope: its track has it."""
        start: Index = self.out.open(ANNOTATION)
        self.scratch.size = 0
        self.scratch.put(b"tracemend", 9)
        self.out.number(NAME_IID, self._intern(KEYS))
        empty: Index = self.out.size
        at: Index = 0
        while self._at(at) == ord('"'):
            if self._has(at, b'"s"', 3):
                at = self._next(self._skip(self._key(at)))
            else:
                at = self._entry(at, 1)
        if self.out.size == empty:
            self.out.size = start - 2
        else:
            self.out.close(start)

    @cfunc
    @nogil
    def _entry(self, at: Index, depth: Index) -> Index:
        start: Index = self.out.open(11 << 3 | 2)  # dict_entries
        at = self._key(at)
        self.out.number(NAME_IID, self.last.iid)
        at = self._value(at, depth)
        self.out.close(start)
        return self._next(at)

    @cfunc
    @nogil
    def _key(self, at: Index) -> Index:
        """Interns a key, and reads on to its value."""
        at = self._space(self._string(at))
        self._intern(KEYS)
        return self._space(at + 1) if self._at(at) == ord(":") else self.stop

    @cfunc
    @nogil
    def _value(self, at: Index, depth: Index) -> Index:
        first: Index = self._at(at)
        if first == ord('"'):
            at = self._string(at)
            self.out.number(17 << 3, self._intern(STRINGS))  # string_value_iid
            return at
        if first in b"tf":
            self.out.number(2 << 3, first == ord("t"))  # bool_value
            return at + 4 + (first == ord("f"))
        if first == ord("n"):
            return at + 4
        if first not in b"[{":
            return self._number(at)
        at = self._space(at + 1) if depth < MAX_DEPTH else self.stop
        if self._at(at) == first + 2:  # the closing bracket
            self.out.number(9 << 3 | 2, 2)  # legacy_json_value
            self.out.put(b"[]" if first == ord("[") else b"{}", 2)
        while first == ord("{") and self._at(at) == ord('"'):
            at = self._entry(at, depth + 1)
        while first == ord("[") and self._at(at) not in b"]}\0":
            start: Index = self.out.open(12 << 3 | 2)  # array_values
            at = self._next(self._value(at, depth + 1))
            self.out.close(start)
        return at + 1

    @cfunc
    @nogil
    def _number(self, start: Index) -> Index:
        """Integers too large for 64 bits keep their digits, as a string."""
        negative: cython.bint = self._at(start) == ord("-")
        at: Index = start + negative
        value: Word = 0
        fits: cython.bint = True
        while self._at(at) in b"0123456789":
            digit: Word = self.text[at] - ord("0")
            if at - start > 18:
                fits &= value <= ~digit // 10
            value, at = value * 10 + digit, at + 1
        if at == start + negative:
            return self.stop
        if self._at(at) in b".eE":
            at = self._decimal(start)
            self.out.varint(5 << 3 | 1)  # double_value
            self.out.put(cython.address(self.real), 8)
        elif not fits or (negative and value and (value - 1) >> 63):
            self.out.number(6 << 3 | 2, at - start)  # string_value
            self.out.put(self.text + start, at - start)
        elif value >> 63 and not negative:
            self.out.number(3 << 3, value)  # uint_value
        else:
            self.out.number(4 << 3, ~value + 1 if negative else value)  # int_value
        return at

    @cfunc
    @nogil
    def _decimal(self, start: Index) -> Index:
        """Reads a number into `real`. It gets to strtod without a point, which locales change."""
        at: Index = start + (self._at(start) == ord("-"))
        self.scratch.size = 0
        self.scratch.varint(ord("-") if at > start else ord("+"))
        point: Index = 0
        while self._at(at) in b"0123456789" or (self._at(at) == ord(".") and not point):
            if self.text[at] == ord("."):
                point = self.scratch.size
            else:
                self.scratch.varint(self.text[at])
            at += 1
        if self.scratch.size == 1:
            return start
        exponent: Long = 0
        if self._at(at) in b"eE":
            sign: Index = self._at(at + 1)
            at += 2 if sign in b"+-" else 1
            while self._at(at) in b"0123456789":
                exponent, at = min(exponent * 10 + self.text[at] - ord("0"), 1 << 30), at + 1
            exponent *= -1 if sign == ord("-") else 1
        exponent -= self.scratch.size - point if point else 0
        digits: cython.p_char = cython.cast(cython.p_char, cython.address(self.scratch.data[0]))
        sprintf(digits + self.scratch.size, b"e%lld", exponent)
        self.real = strtod(digits, cython.NULL)
        return at

    @cfunc
    @nogil
    def _string(self, at: Index) -> Index:
        """Reads a string into `scratch`, as UTF-8."""
        self.scratch.size, at = 0, at + 1
        while True:
            start: Index = at
            while at < self.stop and self.text[at] not in b'"\\':
                at += 1
            if at > start:
                self.scratch.put(self.text + start, at - start)
            if self._at(at) != ord("\\"):
                return at + 1
            code: Index = UNESCAPED[self._at(at + 1)]
            if code == ord("u"):
                code, at = self._hex(at + 2), at + 4
                if code >> 10 == 0x36 and self._has(at + 2, b"\\u", 2):
                    if self._hex(at + 4) >> 10 == 0x37:
                        code = 0x10000 + ((code & 0x3FF) << 10 | self._hex(at + 4) & 0x3FF)
                        at += 6
                if code >> 11 == 0x1B:
                    code, self.lone_surrogates = 0xFFFD, self.lone_surrogates + 1
            self.scratch.character(code)
            at += 2

    @cfunc
    @nogil
    def _hex(self, start: Index) -> Index:
        code: Index = 0
        at: Index
        for at in range(start, start + 4):
            code = code << 4 | (self._at(at) + 9 * (self._at(at) > ord("9"))) & 15
        return code

    @cfunc
    @nogil
    def _intern(self, tag: Index) -> Index:
        """The iid of the text in `scratch`. Texts that the table has forgotten get another."""
        run: Bytes = cython.address(self.scratch.data[0])
        length: Index = self.scratch.size
        mixed: Word = tag + length
        word: Word = 0
        memcpy(cython.address(self.scratch.data[length]), cython.address(word), 8)
        at: Index
        for at in range(0, length + 1, 8):
            memcpy(cython.address(word), run + at, 8)
            mixed = (mixed ^ mixed >> 32 ^ word) * MIXER
        for at in range(8):
            last = self.last = cython.address(self.slots[(mixed >> 51) + at & 8191])
            if not last.iid:
                break
            if last.tag == tag and last.length == length:
                if not memcmp(cython.address(self.interned.data[last.start]), run, length):
                    return last.iid
        self.count += 1
        start: Index = self.interned.open(tag)
        self.interned.number(1 << 3, self.count)  # iid
        self.interned.number(2 << 3 | 2, length)  # name, or str
        self.interned.put(run, length)
        self.interned.close(start)
        last[0] = Interned(tag, self.count, self.interned.size - length, length)
        return self.count
