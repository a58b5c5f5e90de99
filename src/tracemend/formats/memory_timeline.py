"""What the profiler's `export_memory_timeline` writes: one device's bytes by category."""

import re
from pathlib import Path
from typing import Any, NamedTuple

lazy import numpy as np

from tracemend.formats import dumps
from tracemend.model.units import MICROSECOND
lazy from tracemend.scan.columns import Array

FORMAT = "memory-timeline"
WHAT = "memory timeline"

CATEGORIES = (
    *("parameter", "optimizer state", "input", "temporary"),
    *("activation", "gradient", "autograd detail", "unknown"),
)

# Rows of time, action, bytes and category; or a list of times in microseconds, and one of sizes.
_RAW = re.compile(rb"\[\s*\[\s*(-1|\d{18,19})\s*,\s*[1-4]\s*,\s*-?\d+\s*,\s*[0-7]\s*\]")
_SUMMED = re.compile(rb"\[\s*\[\s*\d{15,16}\s*,\s*\d{15,16}\s*[,\]]")


class Timeline(NamedTuple):
    """Changes of a category's bytes, in order. The first `earlier` give the state at the start."""

    ts: Array
    category: Array
    change: Array
    earlier: int


def is_timeline(head: bytes) -> bool:
    start = head[:256].removeprefix(b"\xef\xbb\xbf").lstrip()
    start = re.sub(rb'"|\.0\b', b"", start)  # other tools write whole numbers so
    return bool(_RAW.match(start) or _SUMMED.match(start))


def read(path: Path) -> Timeline:
    rows = dumps.load(path, list[list[Any]], WHAT)
    with dumps.explained(path, WHAT):
        if len(rows) == 2 and isinstance(rows[1][0], list):
            return _from_sums(_table([rows[0]], len(rows[0]))[0], _table(rows[1], 9)[:, 1:])
        ts, _, change, category = _table(rows, 4).T
        if category.min() < 0 or category.max() >= len(CATEGORIES):
            raise ValueError("a category is unknown")
        order = np.argsort(ts, kind="stable")
        ts, change, category = ts[order], change[order], category[order]
        earlier = int(ts.searchsorted(0))
        ts[:earlier] = ts[earlier] if earlier < len(ts) else 0
        return Timeline(ts, category, change, earlier)


def _from_sums(times: Array, sizes: Array) -> Timeline:
    if len(times) != len(sizes) or times.max() > 2**52 or (np.diff(times) < 0).any():
        raise ValueError("its times do not fit its sizes")
    changes = np.diff(sizes, axis=0, prepend=0)
    moment, category = np.nonzero(changes)
    # What falls comes first, so that no level within a moment lies above those at its ends.
    order = np.lexsort((changes[moment, category] > 0, moment))
    moment, category = moment[order], category[order]
    change = changes[moment, category]
    earlier = int(moment.searchsorted(1)) if times[0] == times[1] else 0
    return Timeline(times[moment] * MICROSECOND, category, change, earlier)


def _table(rows: list[Any], width: int) -> Array:
    table = np.array(rows, np.int64)
    if table.shape != (len(rows), width):
        raise ValueError(f"a row does not have {width} numbers")
    return table
