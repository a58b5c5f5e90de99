# mypy: ignore-errors
"""Picks ids, arguments and tensors from the validated JSON of nodes and args (compiled)."""

import cython
import numpy as np
from cython import cfunc, inline, nogil
from cython.cimports.libc.string import memcmp, memcpy, strlen

from tracemend.model import units
from tracemend.scan.columns import Array

Index = cython.typedef(cython.Py_ssize_t)
Long = cython.typedef(cython.longlong)
Word = cython.typedef(cython.ulonglong)
Byte = cython.typedef(cython.uchar)

ABSENT = cython.declare(Long, units.ABSENT)
MIXER = cython.declare(Word, 0x5851F42D4C957F2D)
QUOTE = cython.declare(Byte, ord('"'))
APOSTROPHE = cython.declare(Byte, ord("'"))
BACKSLASH = cython.declare(Byte, ord("\\"))

TENSOR = ("node", "argument", "storage", "first_byte", "bytes", "on_device")
"""The columns of the tensors found. An output's `argument` is -1."""

_SHORTEST_TENSOR = len('[0,0,0,0,0,""]')


@cython.final
@cython.cclass
class Walker:
    """Reads objects in Arrow's layout for strings. `keys` name the members, or the entries of
    `attrs`, whose values are wanted: a whole number each, or a digest of that of `text_key`."""

    ends: cython.const[cython.int][::1]
    text: cython.const[cython.uchar][::1]
    keys: cython.const[cython.uchar][::1]
    key_ends: cython.const[cython.longlong][::1]
    text_key: Index
    at: Index
    end: Index
    key: Index  # where the current member's name starts
    key_size: Index
    row: Index
    found: Long[:, ::1]
    out: cython.uchar[::1]
    size: Index
    starts: Long[:, ::1]
    sizes: Long[:, ::1]
    tensors: Long[:, ::1]
    tensor_count: Index

    def __init__(self, ends: Array, text: Array, keys: tuple[str, ...], text_key: str = "") -> None:
        self.ends, self.text, self.keys = ends, text, "".join(keys).encode()
        self.key_ends = np.cumsum([0, *map(len, keys)], dtype=np.int64)
        self.text_key = keys.index(text_key) if text_key else -1
        self.found = np.full((len(keys), len(ends) - 1), units.ABSENT)

    def numbers(self, rows: Long[::1]) -> Array:
        """By key and row. Rows that were not asked for are ABSENT."""
        index: Index
        with nogil:
            for index in range(rows.shape[0]):
                if self._open(rows[index]):
                    while self._member():
                        self._keep(self._key_number())
        return np.asarray(self.found)

    def nodes(self) -> tuple[Array, Array, Array, Array, Array]:
        """The numbers; a text, with the starts and sizes in it of each node's input values, shapes
        and types, then those of its outputs, as Python literals; and the tensors."""
        count: Index = self.found.shape[1]
        room: Index = self.ends[count] - self.ends[0]
        self.out = np.empty(2 * room + 1, np.uint8)
        self.starts, self.sizes = np.zeros((6, count), np.int64), np.full((6, count), units.ABSENT)
        self.tensors = np.empty((room // _SHORTEST_TENSOR + 1, len(TENSOR)), np.int64)
        row: Index
        with nogil:
            for row in range(count):
                if self._open(row):
                    self._node()
        return (
            np.asarray(self.found),
            np.asarray(self.out)[: self.size].copy(),
            np.asarray(self.starts),
            np.asarray(self.sizes),
            np.asarray(self.tensors)[: self.tensor_count].T.copy(),
        )

    @cfunc
    @nogil
    def _open(self, row: Index) -> cython.bint:
        self.row, self.at, self.end = row, self.ends[row], self.ends[row + 1]
        return self._next() == ord("{")

    @cfunc
    @nogil
    @inline
    def _next(self) -> Byte:
        """Passes blanks and separators. Gives the byte after them, or 0 at the end."""
        at: Index = self.at
        while at < self.end:
            byte: Byte = self.text[at]
            if byte > ord(" ") and byte != ord(",") and byte != ord(":"):
                self.at = at
                return byte
            at += 1
        self.at = at
        return 0

    @cfunc
    @nogil
    @inline
    def _pass_string(self) -> cython.void:
        at: Index = self.at + 1
        while at < self.end and self.text[at] != QUOTE:
            if self.text[at] == BACKSLASH:
                at += 1
            at += 1
        self.at = min(at + 1, self.end)

    @cfunc
    @nogil
    def _pass_value(self) -> cython.void:
        depth: Index = 0
        while self.at < self.end:
            byte: Byte = self.text[self.at]
            if byte == QUOTE:
                self._pass_string()
                if not depth:
                    return
                continue
            if byte == ord("]") or byte == ord("}"):
                if depth <= 1:
                    self.at += depth
                    return
                depth -= 1
            elif byte == ord("[") or byte == ord("{"):
                depth += 1
            elif byte == ord(",") and not depth:
                return
            self.at += 1

    @cfunc
    @nogil
    @inline
    def _name(self) -> cython.void:
        self.key = self.at + 1
        self._pass_string()
        self.key_size = self.at - 1 - self.key

    @cfunc
    @nogil
    @inline
    def _member(self) -> cython.bint:
        """Moves to the value of an object's next member, or else past the object."""
        if self._next() == ord("{"):
            self.at += 1
        if self._next() != QUOTE:
            self.at += 1
            return False
        self._name()
        return self._next() != 0

    @cfunc
    @nogil
    @inline
    def _is(self, name: cython.p_const_char) -> cython.bint:
        size: Index = strlen(name)
        return self.key_size == size and not memcmp(cython.address(self.text[self.key]), name, size)

    @cfunc
    @nogil
    def _key_number(self) -> Index:
        number: Index
        for number in range(self.key_ends.shape[0] - 1):
            start: Index = self.key_ends[number]
            if self.key_ends[number + 1] - start == self.key_size and not memcmp(
                cython.address(self.keys[start]), cython.address(self.text[self.key]), self.key_size
            ):
                return number
        return -1

    @cfunc
    @nogil
    def _integer(self) -> Long:
        """Passes a whole number. Anything else is ABSENT."""
        negative: cython.bint = self._next() == ord("-")
        at: Index = self.at + negative
        first: Index = at
        value: Long = 0
        while at < self.end and at - first < 18 and ord("0") <= self.text[at] <= ord("9"):
            value = 10 * value + self.text[at] - ord("0")
            at += 1
        if at == first or at == self.end:
            return ABSENT
        after: Byte = self.text[at]
        if after > ord(" ") and after != ord(",") and after != ord("]") and after != ord("}"):
            return ABSENT
        self.at = at
        return -value if negative else value

    @cfunc
    @nogil
    def _keep(self, key: Index) -> cython.void:
        """Passes a value, and keeps it if the key is wanted."""
        start: Index = self.at
        if key >= 0 and key != self.text_key:
            self.found[key, self.row] = self._integer()
        if self.at == start:
            self._pass_value()
        if key >= 0 and key == self.text_key:
            digest: Word = 0
            at: Index
            for at in range(start, self.at):
                digest = (digest ^ digest >> 29 ^ self.text[at]) * MIXER
            self.found[key, self.row] = digest >> 1

    @cfunc
    @nogil
    def _node(self) -> cython.void:
        while self._member():
            if self._is(b"attrs") and self._next() == ord("["):
                self._attrs()
            elif self._is(b"inputs"):
                self._side(0)
            elif self._is(b"outputs"):
                self._side(3)
            elif self._is(b"input_shapes") or self._is(b"output_shapes"):
                self._literal(1 if self._is(b"input_shapes") else 4)
            elif self._is(b"input_types") or self._is(b"output_types"):
                self._literal(2 if self._is(b"input_types") else 5)
            else:
                self._keep(self._key_number())

    @cfunc
    @nogil
    def _side(self, slot: Index) -> cython.void:
        if self._next() != ord("{"):
            self._literal(slot)
            return
        while self._member():
            if self._is(b"values"):
                self._literal(slot)
            elif self._is(b"shapes"):
                self._literal(slot + 1)
            elif self._is(b"types"):
                self._literal(slot + 2)
            else:
                self._pass_value()

    @cfunc
    @nogil
    def _attrs(self) -> cython.void:
        self.at += 1
        while self._next() and self._next() != ord("]") and self._next() != ord("}"):
            if self._next() != ord("{"):
                self._pass_value()
                continue
            key: Index = -1
            early_value: Index = -1
            while self._member():
                if self._is(b"name") and self._next() == QUOTE:
                    self._name()
                    key = self._key_number()
                elif self._is(b"value"):
                    early_value = self.at if key < 0 else -1
                    self._keep(key)
                else:
                    self._pass_value()
            if key >= 0 and early_value >= 0:
                after: Index = self.at
                self.at = early_value
                self._keep(key)
                self.at = after
        self.at += 1

    @cfunc
    @nogil
    @inline
    def _put(self, byte: Byte) -> cython.void:
        self.out[self.size] = byte
        self.size += 1

    @cfunc
    @nogil
    def _literal(self, slot: Index) -> cython.void:
        """Passes a list, and writes it as Python would."""
        if self._next() != ord("["):
            self._pass_value()
            return
        start: Index = self.size
        depth: Index = 0
        argument: Index = 0
        while self.at < self.end:
            byte: Byte = self.text[self.at]
            if byte == QUOTE:
                self._quoted()
                continue
            self.at += 1
            if byte == ord("t") or byte == ord("f"):
                self._put(byte - 32)
            elif byte == ord("n"):
                memcpy(cython.address(self.out[self.size]), b"None", 4)
                self.size += 4
                self.at += 3
            elif byte > ord(" "):
                self._put(byte)
            if byte == ord(",") or byte == ord(":"):
                self._put(ord(" "))
                argument += depth == 1
            elif byte == ord("[") or byte == ord("{"):
                if depth and slot % 3 == 0 and byte == ord("["):
                    self._tensor(-1 if slot else argument)
                depth += 1
            elif byte == ord("]") or byte == ord("}"):
                depth -= 1
                if not depth:
                    break
        self.starts[slot, self.row], self.sizes[slot, self.row] = start, self.size - start

    @cfunc
    @nogil
    def _quoted(self) -> cython.void:
        at: Index = self.at + 1
        self._put(APOSTROPHE)
        while at + 1 < self.end and self.text[at] != QUOTE:
            if self.text[at] == BACKSLASH:
                at += 1
                if self.text[at] != QUOTE and self.text[at] != ord("/"):
                    self._put(BACKSLASH)
            elif self.text[at] == APOSTROPHE:
                self._put(BACKSLASH)
            self._put(self.text[at])
            at += 1
        self._put(APOSTROPHE)
        self.at = at + 1

    @cfunc
    @nogil
    def _tensor(self, argument: Index) -> cython.void:
        """Notes the list just opened, if it is: id, storage, offset, count, size, device."""
        start: Index = self.at
        named: cython.bint = self._integer() >= 0
        storage: Long = self._integer()
        offset: Long = self._integer()
        count: Long = self._integer()
        size: Long = self._integer()
        sane: cython.bint = 0 <= size <= 256 and (offset | count) >> 48 == 0
        if named and sane and storage >= 0 and self._next() == QUOTE:
            self._name()
            if self._next() == ord("]"):
                at: Index = self.tensor_count
                self.tensors[at, 0], self.tensors[at, 1] = self.row, argument
                self.tensors[at, 2], self.tensors[at, 3] = storage, offset * size
                self.tensors[at, 4], self.tensors[at, 5] = count * size, not self._is(b"cpu")
                self.tensor_count += 1
        self.at = start
