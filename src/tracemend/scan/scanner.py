# mypy: ignore-errors
"""The strict scanner (compiled): validates JSON and notes where members lie, without the GIL.

Each step takes a position and returns the position after what it read, or `~position` of the
first byte with which no valid JSON could go on. NUL padding ends every loop at the buffer's end.
"""

import cython
import numpy as np
from cython import cfunc, inline, nogil
from cython.cimports.libc.string import memchr, memcmp, memcpy, memset

from tracemend.scan import limits, tape
from tracemend.scan.tape import Field, Wanted

Index = cython.typedef(cython.Py_ssize_t)
Word = cython.typedef(cython.ulonglong)

EACH_BYTE = cython.declare(cython.const[cython.ulonglong], 0x0101010101010101)
MIXER = cython.declare(Word, 0x5851F42D4C957F2D)
BATCH = cython.declare(
    cython.const[cython.int], 32768
)  # tape entries: their text is still in the processor's cache
MAX_DEPTH = cython.declare(Index, limits.MAX_DEPTH)
MAX_KEYS = cython.declare(Index, limits.MAX_KEYS)

NAME = cython.declare(Index, Field.NAME)
ARGS = cython.declare(Index, Field.ARGS)
NOTE = cython.declare(Index, Field.NOTE)
OTHER = cython.declare(Index, Field.OTHER)
ITEM = cython.declare(Index, Field.ITEM)
WANT_KEY = cython.declare(Index, Wanted.KEY)
WANT_COLON = cython.declare(Index, Wanted.COLON)
WANT_VALUE = cython.declare(Index, Wanted.VALUE)
WANT_COMMA = cython.declare(Index, Wanted.COMMA)
WANT_LESS_DEPTH = cython.declare(Index, Wanted.LESS_DEPTH)
WANT_FEWER_KEYS = cython.declare(Index, Wanted.FEWER_KEYS)
WANT_WHOLE_ITEM = cython.declare(Index, Wanted.WHOLE_ITEM)
WANT_NO_BACKSLASH = cython.declare(Index, Wanted.NO_BACKSLASH)

# Which object is being read. In the order of tape.key_table.
IN_EVENT = cython.declare(cython.const[cython.int], 0)
IN_NODE = cython.declare(cython.const[cython.int], 1)
IN_ARGS = cython.declare(cython.const[cython.int], 2)
IN_NOTE = cython.declare(cython.const[cython.int], 3)
IN_OTHER = cython.declare(cython.const[cython.int], 4)

KEYS = cython.declare(cython.uchar[:, :, ::1], tape.key_table())

# A lead is the text from a brace or a value up to the next value, such as `,\n  "ts": `. Events
# repeat their leads in the same order, so the last two seen after each lead are kept, parsed.
Lead = cython.struct(
    words=cython.ulonglong[4],
    masks=cython.ulonglong[4],
    state=cython.int,  # the level, and whether it follows the brace
    key=cython.int,
    length=cython.int,
    field=cython.int,
    next_slot=cython.int,
    marks_item=cython.bint,  # its key is one that each item has once, and nothing inside one
)
FULL_THEN_EMPTY = cython.declare(cython.uchar[64])
memset(FULL_THEN_EMPTY, 0xFF, 32)


@cython.final
@cython.cclass
class Scanner:
    """Reads the text last given to `use`, which ends in limits.PADDING NUL bytes."""

    text: cython.const[cython.uchar][::1]
    entries: cython.int[:, ::1]
    tape = cython.declare(object, visibility="readonly")
    count = cython.declare(Index, visibility="readonly")
    first_entry: Index  # of the item in hand
    leads: Lead[512]
    item_level: Index
    item_mark: Index
    required: Index
    wary: cython.bint
    guarded: cython.bint
    seen: Index
    repeated: Index
    name_start: Index
    name_end: Index

    # Where the last failure happened.
    wanted = cython.declare(Index, visibility="readonly")
    container = cython.declare(
        Index, visibility="readonly"
    )  # start of the innermost object or array
    last_value = cython.declare(Index, visibility="readonly")  # start of its last value, or -1
    member_end = cython.declare(
        Index, visibility="readonly"
    )  # of the outermost object's last member

    def __init__(self, nodes: cython.bint = False) -> None:
        self.item_level = IN_NODE if nodes else IN_EVENT
        self.item_mark = Field.LINK if nodes else Field.PH
        self.required = 1 << Field.ID | 1 << Field.LINK if nodes else 1 << Field.PH

    def use(self, text: object) -> None:
        self.text = text

    def validate(self, at: Index) -> int:
        """Reads one JSON value."""
        self.wanted, self.guarded, self.member_end = 0, False, at + 1
        return self._value(at, 0, IN_OTHER)

    def items(
        self,
        at: Index,
        stop: Index,
        commas: cython.bint = True,
        wary: cython.bint = False,
        unescaped: cython.bint = False,
    ) -> int:
        """Fills the tape with a batch of sound items that start before `stop`.

        Fails only if the first item does. `wary` refuses what lacks the marks of an item or holds
        parts of two, and `unescaped` refuses an item with a backslash.
        """
        if self.tape is None:
            self.entries = self.tape = np.empty((BATCH + MAX_KEYS + 1, 4), np.int32)
        self.wary, self.guarded, self.count = wary, wary or self.item_level == IN_NODE, 0
        with nogil:
            end: Index = self._item(at, unescaped)
            while end >= 0 and self.count < BATCH:
                at = self._space(end)
                if commas:
                    if self.text[at] != ord(","):
                        break
                    at = self._space(at + 1)
                if at >= stop or self.text[at] != ord("{"):
                    break
                at = self._item(at, unescaped)
                if at < 0:
                    break
                end = at
        return end

    @cfunc
    @nogil
    def _item(self, at: Index, unescaped: cython.bint) -> Index:
        self.first_entry = self.count
        self.wanted = self.seen = self.repeated = self.name_start = self.name_end = 0
        end: Index = self._object(at, 1, self.item_level)
        if end >= 0 and self.wary and (self.repeated or self.required & ~self.seen):
            self.wanted, end = WANT_WHOLE_ITEM, ~at
        if end >= 0 and unescaped:
            # An execution trace escapes every string but the name.
            first: Index = self.name_start if self.item_level == IN_NODE else at
            last: Index = self.name_end if self.item_level == IN_NODE else end
            if memchr(cython.address(self.text[first]), ord("\\"), last - first):
                self.wanted, end = WANT_NO_BACKSLASH, ~at
        if end < 0:
            self.count = self.first_entry
        else:
            self._record(ITEM, at, at, end)
        return end

    @cfunc
    @nogil
    @inline
    def _record(self, field: Index, key: Index, start: Index, end: Index) -> cython.void:
        self.entries[self.count, 0] = field
        self.entries[self.count, 1] = key
        self.entries[self.count, 2] = start
        self.entries[self.count, 3] = end
        self.count += 1

    @cfunc
    @nogil
    def _fail(self, at: Index, wanted: Index, container: Index, value: Index) -> Index:
        """Keeps the context of the innermost container, which fails first."""
        if not self.wanted:
            self.wanted, self.container, self.last_value = wanted, container, value
        return ~at

    @cfunc
    @nogil
    def _field(self, level: Index, key: Index, length: Index) -> Index:
        index: Index = 0
        while KEYS[level, index, 1]:
            if KEYS[level, index, 1] == length and KEYS[level, index, 2] == self.text[key]:
                known: cython.p_uchar = cython.address(KEYS[level, index, 2])
                if not memcmp(known, cython.address(self.text[key]), length):
                    return KEYS[level, index, 0]
            index += 1
        return OTHER

    @cfunc
    @nogil
    def _object(self, opening: Index, depth: Index, level: Index) -> Index:
        start: Index = -1
        at: Index = opening
        slot: Index = 2 * level
        while True:
            lead: cython.pointer[Lead] = cython.address(self.leads[slot])
            if not self._repeats(lead, at, 2 * level + (start < 0) + 1):
                lead += 1
                if not self._repeats(lead, at, 2 * level + (start < 0) + 1):
                    end: Index = self._space(at + 1 if start < 0 else at)
                    if self.text[end] == ord("}"):
                        return end + 1
                    lead -= 1
                    lead[1] = lead[0]
                    end = self._lead(lead, at, level, opening, start)
                    if end < 0:
                        return end
            if lead.marks_item and self.guarded and depth > 1:
                return self._fail(at + lead.key, WANT_WHOLE_ITEM, opening, start)
            key: Index = at + lead.key
            field: Index = lead.field
            slot, start = lead.next_slot, self._space(at + lead.length)
            inner: Index = IN_ARGS if field == ARGS else IN_NOTE if field == NOTE else IN_OTHER
            at = self._value(start, depth, inner)
            if at < 0:
                return self._fail(~at, WANT_VALUE, opening, start)
            if field != OTHER or level == IN_EVENT:
                if self.count - self.first_entry == MAX_KEYS:
                    return self._fail(key, WANT_FEWER_KEYS, opening, start)
                self._record(field, key, start, at)
            if depth == 1:
                if field != OTHER:
                    self.repeated |= self.seen & 1 << field
                    self.seen |= 1 << field
                if field == NAME:
                    self.name_start, self.name_end = start, at
                if self.text[at] or self.text[at - 1] not in b"0123456789":  # else it may be cut
                    self.member_end = at

    @cfunc
    @nogil
    @inline
    def _repeats(self, lead: cython.pointer[Lead], at: Index, state: Index) -> cython.bint:
        words = cython.declare(cython.ulonglong[4])
        memcpy(words, cython.address(self.text[at]), 32)
        differs: Word = lead.state ^ state
        index: Index
        for index in range(4):
            differs |= words[index] & lead.masks[index] ^ lead.words[index]
        return not differs

    @cfunc
    @nogil
    def _lead(
        self, lead: cython.pointer[Lead], start: Index, level: Index, opening: Index, value: Index
    ) -> Index:
        """Reads from the brace or the last value to the colon of the next member."""
        key: Index = start if value < 0 else self._space(start)
        if value >= 0 and self.text[key] != ord(","):
            return self._fail(key, WANT_COMMA, opening, value)
        key = self._space(key + 1)
        end: Index = self._string(key) if self.text[key] == ord('"') else ~key
        if end < 0:
            return self._fail(~end, WANT_KEY, opening, value)
        colon: Index = self._space(end)
        if self.text[colon] != ord(":"):
            return self._fail(colon, WANT_COLON, opening, value)
        lead.key, lead.length = key - start, colon + 1 - start + (self.text[colon + 1] == ord(" "))
        lead.field = self._field(level, key + 1, end - key - 2)
        lead.marks_item = self._field(self.item_level, key + 1, end - key - 2) == self.item_mark
        # A lead too long to compare gets no state, so that it never repeats.
        lead.state = 2 * level + (value < 0) + 1 if lead.length <= 32 else 0
        memcpy(lead.masks, FULL_THEN_EMPTY + 32 - min(lead.length, 32), 32)
        memcpy(lead.words, cython.address(self.text[start]), 32)
        mixed: Word = level
        index: Index
        for index in range(4):
            lead.words[index] &= lead.masks[index]
            mixed = (mixed ^ mixed >> 32 ^ lead.words[index]) * MIXER
        lead.next_slot = 16 + 2 * ((mixed >> 40) % 248)
        return colon

    @cfunc
    @nogil
    def _array(self, opening: Index, depth: Index) -> Index:
        start: Index = self._space(opening + 1)
        if self.text[start] == ord("]"):
            return start + 1
        while True:
            at: Index = self._value(start, depth, IN_OTHER)
            if at < 0:
                return self._fail(~at, WANT_VALUE, opening, start)
            at = self._space(at)
            if self.text[at] == ord("]"):
                return at + 1
            if self.text[at] != ord(","):
                return self._fail(at, WANT_COMMA, opening, start)
            start = self._space(at + 1)

    @cfunc
    @nogil
    @inline
    def _value(self, at: Index, depth: Index, level: Index) -> Index:
        byte: cython.uchar = self.text[at]
        if byte == ord('"'):
            return self._string(at)
        if byte in b"{[":
            if depth >= MAX_DEPTH:
                return self._fail(at, WANT_LESS_DEPTH, at, -1)
            if byte == ord("{"):
                return self._object(at, depth + 1, level)
            return self._array(at, depth + 1)
        if byte == ord("t"):
            return self._word(at, b"true")
        if byte == ord("f"):
            return self._word(at, b"false")
        if byte == ord("n"):
            return self._word(at, b"null")
        return self._number(at)

    @cfunc
    @nogil
    @inline
    def _space(self, at: Index) -> Index:
        while self.text[at] <= ord(" ") and self.text[at] in b" \n\r\t":
            at += 1
            while self.text[at] == ord(" "):
                at += 1
        return at

    @cfunc
    @nogil
    def _word(self, at: Index, word: cython.p_const_char) -> Index:
        while word[0]:
            if self.text[at] != word[0]:
                return ~at
            at += 1
            word += 1
        return at

    @cfunc
    @nogil
    @inline
    def _digits(self, at: Index) -> Index:
        if self.text[at] not in b"0123456789":
            return ~at
        while self.text[at] in b"0123456789":
            at += 1
        return at

    @cfunc
    @nogil
    @inline
    def _number(self, at: Index) -> Index:
        at += self.text[at] == ord("-")
        at = at + 1 if self.text[at] == ord("0") else self._digits(at)
        if at >= 0 and self.text[at] == ord("."):
            at = self._digits(at + 1)
        if at >= 0 and self.text[at] in b"eE":
            at = self._digits(at + (2 if self.text[at + 1] in b"+-" else 1))
        return at

    @cfunc
    @nogil
    @inline
    def _string(self, at: Index) -> Index:
        at += 1
        while True:
            # Eight bytes at once: the top bit of the first one that is not plain text gets set.
            word: Word = 0
            memcpy(cython.address(word), cython.address(self.text[at]), 8)
            marks: Word = word | word - EACH_BYTE * 0x20
            marks |= (word ^ EACH_BYTE * 0x22) - EACH_BYTE | (word ^ EACH_BYTE * 0x5C) - EACH_BYTE
            marks &= EACH_BYTE * 0x80
            if not marks:
                at += 8
                continue
            at += ((marks - 1 & ~marks) >> 7 & EACH_BYTE) * EACH_BYTE >> 56
            if self.text[at] == ord('"'):
                return at + 1
            at = self._escape(at + 1) if self.text[at] == ord("\\") else self._character(at)
            if at < 0:
                return at

    @cfunc
    @nogil
    def _escape(self, at: Index) -> Index:
        if self.text[at] != ord("u"):
            return at + 1 if self.text[at] in b'"\\/bfnrt' else ~at
        digit: Index
        for digit in range(at + 1, at + 5):
            if self.text[digit] not in b"0123456789abcdefABCDEF":
                return ~digit
        return at + 5

    @cfunc
    @nogil
    def _character(self, at: Index) -> Index:
        """Reads a UTF-8 sequence as RFC 3629 defines it. Control bytes fail here too."""
        lead: Index = self.text[at]
        if lead < 0xC2 or lead > 0xF4:
            return ~at
        low: Index = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        high: Index = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        end: Index = at + (2 if lead < 0xE0 else 3 if lead < 0xF0 else 4)
        follower: Index
        for follower in range(at + 1, end):
            if self.text[follower] < low or self.text[follower] > high:
                return ~follower
            low, high = 0x80, 0xBF
        return end


def count_lines(text: cython.const[cython.uchar][::1], start: Index, end: Index) -> int:
    """Like `bytes.count`, in a shape that the C compiler turns into vector instructions."""
    total: Index = 0
    at: Index
    with nogil:
        while start < end:
            few: cython.uchar = 0
            for at in range(start, min(start + 240, end)):
                few += text[at] == ord("\n")
            total += few
            start += 240
    return total
