# mypy: ignore-errors
"""Formats cached rows as Trace Event JSON (compiled)."""

from functools import lru_cache

import cython
import numpy as np
from cython import cfunc, inline, nogil
from cython.cimports.libc.string import memcpy, strlen

from tracemend.model import flags, units
from tracemend.model.summary import Role, Status
from tracemend.scan.columns import Array
from tracemend.scan.labels import Labels

Index = cython.typedef(cython.Py_ssize_t)
Long = cython.typedef(cython.longlong)
Word = cython.typedef(cython.ulonglong)

ABSENT = cython.declare(Long, units.ABSENT)
SLICE = cython.declare(Index, Role.SLICE)
ASYNC_SLICE = cython.declare(Index, Role.ASYNC_SLICE)
UNFINISHED = cython.declare(Index, Status.UNFINISHED)
SAYS_UNFINISHED = cython.declare(Index, flags.UNFINISHED)
HAS_ID = cython.declare(Index, flags.HAS_ID)
INLINE_FLOW = cython.declare(Index, flags.INLINE_FLOW)
LOCAL_ID = cython.declare(Index, flags.LOCAL_ID)
ENCLOSED = cython.declare(Index, flags.ENCLOSED)
ODD = cython.declare(Index, flags.ODD)

MOST_FIXED = 400
"""Bytes of an event apart from its names and raw texts."""


@lru_cache(4)  # the chunks of a part share their labels
def members_of(key: str, labels: Labels) -> tuple[Array, Array]:
    """Each label as a member of an object, with its comma: offsets, and bytes."""
    return labels.escaped().packed(b'"%s":"' % key.encode(), b'",')


@cython.final
@cython.cclass
class Strings:
    """Arrow's layout for strings: offsets, and bytes."""

    ends: cython.const[cython.int][::1]
    text: cython.const[cython.uchar][::1]

    def __init__(self, ends: Array, text: Array) -> None:
        self.ends, self.text = ends, text


@cython.final
@cython.cclass
class Formatter:
    """`rows` maps column names to arrays in which ts, pid, tid and ref are as they are to be
    written, and `texts` maps names to Strings. `name` and `cat` hold whole members, by number."""

    out: cython.uchar[::1]
    size: Index
    ph: cython.const[cython.uchar][::1]
    flags: cython.const[cython.uchar][::1]
    role: cython.const[cython.uchar][::1]
    status: cython.const[cython.uchar][::1]
    name: cython.const[cython.int][::1]
    cat: cython.const[cython.int][::1]
    pid: cython.const[cython.int][::1]
    tid: cython.const[cython.int][::1]
    trim: cython.const[cython.short][::1]
    ts: cython.const[cython.longlong][::1]
    dur: cython.const[cython.longlong][::1]
    ref: cython.const[cython.longlong][::1]
    recorded_ts: cython.const[cython.longlong][::1]
    recorded_dur: cython.const[cython.longlong][::1]
    names: Strings
    cats: Strings
    args: Strings
    slice_args: Strings
    extra: Strings
    originals: Strings
    start: Long

    def __init__(self, rows: dict[str, Array], texts: dict[str, Strings], start: Long) -> None:
        self.ph, self.flags, self.role = rows["ph"], rows["flags"], rows["role"]
        self.status, self.name, self.cat = rows["status"], rows["name"], rows["cat"]
        self.pid, self.tid, self.trim = rows["pid"], rows["tid"], rows["trim"]
        self.ts, self.dur, self.ref = rows["ts"], rows["dur"], rows["ref"]
        self.recorded_ts, self.recorded_dur = rows["recorded_ts"], rows["recorded_dur"]
        self.names, self.cats, self.extra = texts["name"], texts["cat"], texts["extra"]
        self.args, self.slice_args = texts["args"], texts["slice_args"]
        self.originals, self.start = texts["originals"], start

    def format(self, chosen: Long[::1], room: Index) -> Array:
        """The chosen rows, each after a comma. `room` is the length of their names and texts."""
        self.out, self.size = np.empty(room + MOST_FIXED * len(chosen) + 1, np.uint8), 0
        index: Index
        with nogil:
            for index in range(chosen.shape[0]):
                self._event(chosen[index])
        return np.asarray(self.out)[: self.size]

    def sizes(self, chosen: Long[::1], room: Index) -> Array:
        """For every row, the bytes that `format` gives it: 0 unless it is chosen."""
        self.out = np.empty(room + MOST_FIXED + 1, np.uint8)
        sizes: cython.int[::1] = np.zeros(self.ph.shape[0], np.int32)
        index: Index
        with nogil:
            for index in range(chosen.shape[0]):
                self.size = 0
                self._event(chosen[index])
                sizes[chosen[index]] = self.size
        return np.asarray(sizes)

    @cfunc
    @nogil
    @inline
    def _put(self, text: cython.p_const_char) -> cython.void:
        length: Index = strlen(text)
        memcpy(cython.address(self.out[self.size]), text, length)
        self.size += length

    @cfunc
    @nogil
    @inline
    def _copy(self, strings: Strings, row: Index, without_last: cython.bint) -> Index:
        start: Index = strings.ends[row]
        length: Index = strings.ends[row + 1] - start - without_last
        if length > 0:
            memcpy(cython.address(self.out[self.size]), cython.address(strings.text[start]), length)
            self.size += length
        return length

    @cfunc
    @nogil
    def _integer(self, value: Word) -> cython.void:
        digits = cython.declare(cython.uchar[20])
        at: Index = 20
        while True:
            at -= 1
            digits[at] = ord("0") + value % 10
            value //= 10
            if not value:
                break
        memcpy(cython.address(self.out[self.size]), digits + at, 20 - at)
        self.size += 20 - at

    @cfunc
    @nogil
    @inline
    def _time(self, key: cython.p_const_char, ns: Long) -> cython.void:
        """Writes a member in microseconds, and a comma."""
        self._put(key)
        if ns == ABSENT:
            self._put(b"null,")
            return
        if ns < 0:
            self._put(b"-")
        size: Word = -ns if ns < 0 else ns
        self._integer(size // 1000)
        if size % 1000:
            self._integer(1000 + size % 1000)
            self.out[self.size - 4] = ord(".")
        self._put(b",")

    @cfunc
    @nogil
    def _event(self, row: Index) -> cython.void:
        is_slice: cython.bint = self.role[row] == SLICE
        marks: Index = self.flags[row]
        self._put(b',\n{"ph":"X",')
        if not is_slice:
            self.out[self.size - 3] = self.ph[row]
        self._copy(self.cats, self.cat[row], False)
        self._copy(self.names, self.name[row], False)
        self._put(b'"pid":')
        self._integer(self.pid[row])
        self._put(b',"tid":')
        self._integer(self.tid[row])
        self._put(b",")

        # Viewers need a time and a duration. Where there is none, a note says what stands in.
        timeless: cython.bint = self.ts[row] == ABSENT and self.ph[row] != ord("M")
        if timeless or self.ts[row] != ABSENT:
            self._time(b'"ts":', self.start if timeless else max(self.ts[row], 0))
        drawn: Long = self.dur[row]
        if is_slice:
            drawn = 0 if timeless or drawn == ABSENT else drawn - self.trim[row]
        elif self.role[row] == ASYNC_SLICE:
            drawn = ABSENT
        if drawn != ABSENT:
            self._time(b'"dur":', drawn)
        if marks & HAS_ID:
            local: cython.bint = marks & LOCAL_ID and not marks & INLINE_FLOW
            if local:
                self._put(b'"id2":{"local":"')
            else:
                self._put(b'"bind_id":' if marks & INLINE_FLOW else b'"id":')
            self._integer(self.ref[row])
            if local:
                self._put(b'"}')
            self._put(b",")
        if marks & ENCLOSED:
            self._put(b'"bp":"e",')
        self._copy(self.extra, row, False)

        cut_short: cython.bint = is_slice and self.status[row] == UNFINISHED
        cut_short &= not marks & SAYS_UNFINISHED or self.dur[row] == ABSENT
        other_dur: cython.bint = drawn != self.dur[row]
        other_dur &= self.role[row] != ASYNC_SLICE or self.status[row] == UNFINISHED
        noted: cython.bint = timeless or other_dur or cut_short or marks & ODD
        has_args: Index = self._args(row, noted)
        if noted:
            self._put(b'"tracemend":{')
            if timeless:
                self._put(b'"ts":null,')
                self._time(b'"recorded_ts":', self.recorded_ts[row])
            if other_dur:
                self._time(b'"dur":', self.dur[row])
            if self.recorded_dur[row] != ABSENT:
                self._time(b'"recorded_dur":', self.recorded_dur[row])
            if cut_short:
                self._put(b'"finished":false,')
            if marks & ODD:
                self._put(b'"originals":{')
                self._copy(self.originals, row, True)
                self._put(b"},")
            if not has_args:
                self._put(b'"args":null,')
            self.size -= 1
            self._put(b"}},")
        self.out[self.size - 1] = ord("}")

    @cfunc
    @nogil
    @inline
    def _args(self, row: Index, left_open: cython.bint) -> cython.bint:
        mark: Index = self.size
        self._put(b'"args":')
        length: Index = self._copy(self.slice_args, row, left_open)
        if length <= 0:
            length = self._copy(self.args, row, left_open)
        if length > left_open:
            self._put(b",")
        elif length <= 0 and left_open:
            self._put(b"{")
        elif length <= 0:
            self.size = mark
        return length > 0
