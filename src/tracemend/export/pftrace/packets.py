# mypy: ignore-errors
"""Writes columns of events as TracePackets (compiled)."""

import cython
import numpy as np
from cython import cfunc, inline, nogil
from cython.cimports.libc.string import memcpy

from tracemend.export.pftrace.kinds import Kind
from tracemend.model import flags
from tracemend.scan.columns import Array

Index = cython.typedef(cython.Py_ssize_t)
Long = cython.typedef(cython.longlong)
Word = cython.typedef(cython.ulonglong)
Out = cython.typedef(cython.p_uchar)

COUNTER = cython.declare(Index, Kind.COUNTER)
LOCAL_ID = cython.declare(Index, flags.LOCAL_ID)
ENCLOSED = cython.declare(Index, flags.ENCLOSED)

MOST_FIXED = 96
"""Bytes of a packet apart from its annotations and flow ids."""


@cfunc
@nogil
@inline
def _varint(out: Out, value: Word) -> Out:
    while value > 0x7F:
        out[0] = value & 0x7F | 0x80
        out, value = out + 1, value >> 7
    out[0] = value
    return out + 1


@cfunc
@nogil
@inline
def _number(out: Out, tag: Index, value: Word) -> Out:
    """A tag is a field's number times 8, plus its wire type."""
    return _varint(_varint(out, tag), value)


@cfunc
@nogil
@inline
def _copy(out: Out, run: cython.p_const_void, length: Index) -> Out:
    memcpy(out, run, length)
    return out + length


def field(number: int, value: object) -> bytes:
    """One field of any message. Its value is an integer, a text or an encoded message."""
    head = cython.declare(cython.uchar[20])
    if isinstance(value, int):
        return head[: _number(head, number << 3, value) - head]
    content = value.encode() if isinstance(value, str) else bytes(value)
    return head[: _number(head, number << 3 | 2, len(content)) - head] + content


def interned(number: Index, ends: cython.int[::1], text: cython.uchar[::1]) -> bytes:
    """Texts as the entries of a field of InternedData, with iids from 1."""
    data: cython.uchar[::1] = np.empty(32 * len(ends) + len(text), np.uint8)
    at: Out = cython.address(data[0])
    entry = cython.declare(cython.uchar[32])
    index: Index
    with nogil:
        for index in range(ends.shape[0] - 1):
            length: Index = ends[index + 1] - ends[index]
            head: Index = _number(_number(entry, 1 << 3, index + 1), 2 << 3 | 2, length) - entry
            at = _copy(_number(at, number << 3 | 2, head + length), entry, head)
            if length:
                at = _copy(at, cython.address(text[ends[index]]), length)
    return np.asarray(data)[: at - cython.address(data[0])].tobytes()


def packets(
    sequence: Index,
    events: dict[str, Array],
    bodies: tuple[Array, Array],
    links: Array,
    first: Long,
) -> tuple[Array, Array]:
    """A packet for each event, as a field of the Trace: offsets, and bytes.

    An event has a `ts`, a `track` and a `kind`. It may have a `name` and a `cat` (iids), `flags`, a
    `value` (an id, or the bits of a counter's double) and a `flow` (its first entry in `links`,
    whose flow ids count from `first`). `bodies` holds further fields of each.
    """
    count: Index = len(events["ts"])
    ts: Long[::1] = events["ts"]
    track: Long[::1] = events["track"].astype(np.int64, copy=False)
    kind: cython.uchar[::1] = events["kind"].astype(np.uint8, copy=False)
    name: cython.int[::1] = _optional(events, "name", np.int32)
    cat: cython.int[::1] = _optional(events, "cat", np.int32)
    marks: cython.uchar[::1] = _optional(events, "flags", np.uint8)
    value: Long[::1] = _optional(events, "value", np.int64)
    flow: cython.int[::1] = _optional(events, "flow", np.int32)
    following: cython.int[::1] = links
    body_ends: Long[::1] = bodies[0]
    body: cython.uchar[::1] = bodies[1]

    flows: Long[::1] = np.zeros(count, np.int64)
    total: Index = 0
    row: Index
    with nogil:
        for row in range(count):
            link: Index = flow[row]
            while link:
                flows[row], total, link = flows[row] + 1, total + 1, following[link]
    data: cython.uchar[::1] = np.empty(MOST_FIXED * (count + 1) + 10 * total + len(body), np.uint8)
    ends: Long[::1] = np.zeros(count + 1, np.int64)
    packet = cython.declare(cython.uchar[32])
    event = cython.declare(cython.uchar[64])
    with nogil:
        for row in range(count):
            at: Out = _number(event, 11 << 3, track[row])  # track_uuid
            if name[row]:
                at = _number(at, 10 << 3, name[row])  # name_iid
            if cat[row]:
                at = _number(at, 3 << 3, cat[row])  # category_iids
            at = _kind(at, kind[row], marks[row], value[row])
            fixed: Index = at - event
            more: Index = body_ends[row + 1] - body_ends[row]
            rest: Index = fixed + more + 10 * flows[row]

            at = _number(packet, 8 << 3, ts[row])  # timestamp
            at = _number(at, 10 << 3, sequence)  # trusted_packet_sequence_id
            if name[row] or cat[row] or more:
                at = _number(at, 13 << 3, 2)  # sequence_flags: needs the interned data
            head: Index = _number(at, 11 << 3 | 2, rest) - packet  # track_event

            at = _number(cython.address(data[ends[row]]), 1 << 3 | 2, head + rest)  # packet
            at = _copy(_copy(at, packet, head), event, fixed)
            if more:
                at = _copy(at, cython.address(body[body_ends[row]]), more)
            link = flow[row]
            while link:
                number: Long = first + link // 2
                at = _copy(_varint(at, 47 << 3 | 1), cython.address(number), 8)  # flow_ids
                link = following[link]
            ends[row + 1] = at - cython.address(data[0])
    return np.asarray(ends), np.asarray(data)[: ends[count]]


def gathered(ends: Long[::1], data: cython.uchar[::1], chosen: Long[::1]) -> Array:
    """The chosen packets, in that order. None is chosen twice."""
    out: cython.uchar[::1] = np.empty(len(data) + 1, np.uint8)
    at: Out = cython.address(out[0])
    index: Index
    with nogil:
        for index in range(chosen.shape[0]):
            start: Index = ends[chosen[index]]
            at = _copy(at, cython.address(data[start]), ends[chosen[index] + 1] - start)
    return np.asarray(out)[: at - cython.address(out[0])]


def _optional(events: dict[str, Array], key: str, kind: object) -> Array:
    return (
        events[key].astype(kind, copy=False) if key in events else np.zeros(len(events["ts"]), kind)
    )


@cfunc
@nogil
@inline
def _kind(out: Out, kind: Index, marks: Index, value: Long) -> Out:
    if kind == COUNTER:
        out = _copy(_varint(out, 44 << 3 | 1), cython.address(value), 8)  # double_counter_value
    if kind <= COUNTER:
        return _number(out, 9 << 3, kind)  # type
    length: Out = _varint(out, 6 << 3 | 2)  # legacy_event
    out = _number(length + 1, 2 << 3, kind)  # phase
    out = _number(out, (10 if marks & LOCAL_ID else 6) << 3, value)  # local_id, or unscoped_id
    if marks & ENCLOSED:
        out = _number(out, 12 << 3, 1)  # bind_to_enclosing
    length[0] = out - length - 1
    return out
