# mypy: ignore-errors
"""Reads and prunes the members of raw JSON objects, a column at a time (compiled)."""

import cython
import numpy as np
from cython import nogil

from tracemend.model.units import ABSENT
from tracemend.scan.columns import Array

Index = cython.typedef(cython.Py_ssize_t)
Long = cython.typedef(cython.longlong)
Word = cython.typedef(cython.ulonglong)


def spans(column: tuple[Array, Array], chosen: Long[::1], keys: list[str]) -> Array:
    """For each key and each chosen object, where its value starts and ends. Both are 0 if the
    object has no such member."""
    ends: cython.const[cython.int][::1] = column[0].data
    text: cython.const[cython.uchar][::1] = column[1].data
    quoted = [f'"{name}"'.encode() for name in keys]
    spelled: cython.const[cython.uchar][::1] = b"".join(quoted)
    starts: cython.int[::1] = np.cumsum([0, *map(len, quoted)], dtype=np.int32)
    found: cython.int[:, :, ::1] = np.zeros((len(keys), len(chosen), 2), np.int32)
    index: Index
    each: Index
    with nogil:
        for index in range(chosen.shape[0]):
            at: Index = ends[chosen[index]]
            end: Index = ends[chosen[index] + 1]
            wanted: Index = starts.shape[0] - 1 if at < end and text[at] == ord("{") else 0
            depth: Index = 0
            key: Index = -1
            in_value: cython.bint = False
            while at < end and wanted:
                byte: cython.uchar = text[at]
                first: Index = at
                at += 1
                if byte == ord('"'):
                    while text[at] != ord('"'):
                        at += 2 if text[at] == ord("\\") else 1
                    at += 1
                    for each in range(0 if in_value else starts.shape[0] - 1):
                        if at - first == starts[each + 1] - starts[each]:
                            same: Index = 1
                            while first + same < at:
                                if text[first + same] != spelled[starts[each] + same]:
                                    break
                                same += 1
                            if first + same == at and not found[each, index, 1]:
                                key = each
                elif byte | 32 == ord("{"):
                    depth += 1
                elif depth == 1 and byte == ord(":"):
                    in_value = True
                    while text[at] <= ord(" "):
                        at += 1
                    if key >= 0:
                        found[key, index, 0] = at
                elif depth == 1 and (byte == ord(",") or byte == ord("}")):
                    if key >= 0:
                        while text[first - 1] <= ord(" "):
                            first -= 1
                        found[key, index, 1] = first
                        wanted -= 1
                    key, in_value = -1, False
                elif byte | 32 == ord("}"):
                    depth -= 1
    return np.asarray(found)


def integers(column: tuple[Array, Array], chosen: Long[::1], keys: list[str]) -> Array:
    """For each key and each chosen object, the whole part of its number, or ABSENT."""
    text: cython.const[cython.uchar][::1] = column[1].data
    where: cython.int[:, :, ::1] = spans(column, chosen, keys)
    found: Long[:, ::1] = np.full((len(keys), len(chosen)), ABSENT)
    index: Index
    key: Index
    with nogil:
        for key in range(where.shape[0]):
            for index in range(where.shape[1]):
                at: Index = where[key, index, 0]
                if not at:
                    continue
                sign: Long = -1 if text[at] == ord("-") else 1
                at += sign < 0
                first: Index = at
                value: Long = 0
                while ord("0") <= text[at] <= ord("9") and at - first < 18:
                    value = value * 10 + text[at] - ord("0")
                    at += 1
                if at > first:
                    found[key, index] = sign * value
    return np.asarray(found)


def fingerprints(column: tuple[Array, Array], where: cython.int[:, :, ::1]) -> Array:
    """For each object, a 64-bit hash of the values that `spans` found."""
    text: cython.const[cython.uchar][::1] = column[1].data
    found: Long[::1] = np.empty(where.shape[1], np.int64)
    prime: Word = 0x100000001B3
    index: Index
    key: Index
    at: Index
    with nogil:
        for index in range(where.shape[1]):
            mixed: Word = 1
            for key in range(where.shape[0]):
                for at in range(where[key, index, 0], where[key, index, 1]):
                    mixed = (mixed ^ text[at]) * prime
                mixed = (mixed ^ mixed >> 32) * prime
            found[index] = mixed
    return np.asarray(found)


def pruned(
    column: tuple[Array, Array],
    chosen: cython.const[cython.uchar][::1],
    keys: tuple[str, ...],
    keys_if_blank: tuple[str, ...],
) -> tuple[tuple[Array, Array], Array]:
    """The chosen objects without whitespace and without these members, and for each the bytes that
    those members took. A blank value has only brackets and empty strings. Other rows are empty.
    """
    ends: cython.const[cython.int][::1] = column[0].data
    text: cython.const[cython.uchar][::1] = column[1].data
    quoted = [f'"{each}":'.encode() for each in keys + keys_if_blank]
    spelled: cython.const[cython.uchar][::1] = b"".join(quoted)
    starts: cython.int[::1] = np.cumsum([0, *map(len, quoted)], dtype=np.int32)
    always: Index = len(keys)
    count: Index = chosen.shape[0]
    out: cython.uchar[::1] = np.empty(ends[count] - ends[0], np.uint8)
    out_ends: cython.int[::1] = np.zeros(count + 1, np.int32)
    saved: cython.int[::1] = np.zeros(count, np.int32)
    size: Index = 0
    row: Index
    key: Index
    with nogil:
        for row in range(count):
            at: Index = ends[row]
            end: Index = ends[row + 1] if chosen[row] else at
            member: Index = size + 1
            depth: Index = 0
            filled: Index = 0  # bytes of the member inside strings, and of its other scalars
            while at < end:
                byte: cython.uchar = text[at]
                at += 1
                if byte == ord('"'):
                    filled -= at
                    out[size] = byte
                    size += 1
                    byte = text[at]
                    while byte != ord('"'):
                        if byte == ord("\\"):
                            out[size] = byte
                            size, at = size + 1, at + 1
                            byte = text[at]
                        out[size] = byte
                        size, at = size + 1, at + 1
                        byte = text[at]
                    filled += at
                    at += 1
                elif byte <= ord(" "):
                    continue
                elif byte | 32 == ord("{"):
                    depth += 1
                elif depth == 1 and (byte == ord(",") or byte == ord("}")):
                    for key in range(starts.shape[0] - 1):
                        same: Index = 1
                        length: Index = starts[key + 1] - starts[key]
                        if member + length >= size or (key >= always and filled != length - 2):
                            continue
                        while same < length and out[member + same] == spelled[starts[key] + same]:
                            same += 1
                        if same == length:
                            saved[row] += size - member
                            size = member
                            break
                    if size == member and (byte == ord(",") or out[size - 1] == ord(",")):
                        saved[row] += 1
                        size -= 1
                        byte = out[size] if byte == ord(",") else byte
                    member, filled = size + 1, 0
                elif byte | 32 == ord("}"):
                    depth -= 1
                elif byte != ord(","):
                    filled += 1
                out[size] = byte
                size += 1
            out_ends[row + 1] = size
    return (np.asarray(out_ends), np.asarray(out)[:size]), np.asarray(saved)
