"""The events that each set a level until the next: memory in use, and counters."""

from itertools import pairwise
from typing import Any

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from tracemend.formats import kineto_memory, kineto_names
from tracemend.model.units import ABSENT
from tracemend.model.work import Work
from tracemend.query.members import integers
from tracemend.query.outline import Outline
from tracemend.query.parts import text_of
from tracemend.scan.columns import Array
from tracemend.store.sweeps import number


class Series:
    """`rows` are by series and then by time, and `values` has a line per fact about them."""

    def __init__(self, outline: Outline, rows: Array, keys: list[Array], values: Array) -> None:
        series = outline.segment(rows)
        for key in keys:
            if len(key) and key.min() != key.max():
                series = number(series.astype(np.int64), key.astype(np.int64))
        order = np.lexsort((outline.ts[rows], series))
        self.rows, self.series, self.values = rows[order], series[order], values[:, order]
        self._ts = outline.ts[self.rows]
        firsts = np.flatnonzero(np.diff(self.series, prepend=-1))
        self._edges = [*firsts.tolist(), len(rows)]
        self._segments = outline.segment(self.rows[firsts]).tolist()

    def in_force(self, segment: int, times: Array) -> Array:
        """The rows that set the levels which a segment has at these times."""
        found = [self.rows[:0]]
        for (first, end), own in zip(pairwise(self._edges), self._segments, strict=True):
            if own == segment:
                counts = self._ts[first:end].searchsorted(times, "right")
                found.append(self.rows[first - 1 + counts[counts > 0]])
        return np.concatenate(found)


def memory(outline: Outline, work: Work) -> Series:
    """A series per device. Its values are the bytes allocated and reserved, or ABSENT."""
    rows = outline.rows_named(outline.names.equal(kineto_names.MEMORY))
    rows = rows[outline.ts[rows] != ABSENT]

    def read(args: Any, some: Array) -> Array:
        return integers(text_of(args), some, kineto_memory.LEVEL_KEYS)

    none = np.zeros((len(kineto_memory.LEVEL_KEYS), 0), np.int64)
    facts = np.concatenate([none, *outline.read_args(rows, read, work)], axis=1)
    return Series(outline, rows, list(facts[:2]), facts[2:])


def counters(outline: Outline, work: Work) -> Series:
    """A series per process, name, id and set of keys in the args."""
    rows = np.flatnonzero(outline.ph == ord("C"))
    rows = rows[outline.ts[rows] != ABSENT]
    keys = []
    if len(rows):

        def read(args: Any, some: Array) -> Any:
            return pc.replace_substring_regex(args.take(some), r'"\s*:\s*("[^"]*"|[^,}]*)', "")

        spelled = pa.concat_arrays(outline.read_args(rows, read, work)).dictionary_encode()
        pids = np.array([track.pid or 0 for track in outline.file.tracks])[outline.track[rows]]
        keys = [pids, outline.name[rows], outline.ref[rows], spelled.indices.to_numpy()]
    return Series(outline, rows, keys, np.zeros((0, len(rows))))
