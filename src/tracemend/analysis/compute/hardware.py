"""The hardware counters that CUPTI's range profiler measured for each kernel."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tracemend.analysis.answer import Row
from tracemend.analysis.compute.activity import by_time, name_of, named
from tracemend.analysis.compute.section import Found, rank_by_rank, section
from tracemend.analysis.device import enclosing_operators, runtime_calls
from tracemend.formats import device_names, kineto_names
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array, parse_json


def _look(trace: RankTrace) -> Found[list[Row]]:
    if not len(rows := trace.slices({device_names.COUNTER_CAT})):
        return Found()
    counters = _counter_names(trace, rows)
    codes, values = trace.values(rows, counters) if counters else (np.zeros_like(rows), [()])
    # Ranges have no correlation: the nth belongs to the nth launch.
    calls = named(trace, trace.once(runtime_calls), kineto_names.KERNEL_LAUNCH.search)
    calls = by_time(trace, calls)
    matched = len(calls) == len(rows)
    inner = trace.once(enclosing_operators)[calls] if matched else np.full(len(rows), -1)
    outer = _outermost(trace, inner)
    found = [
        {
            "kernel": name_of(trace, rows[index]),
            "operator": name_of(trace, outer[nth]),
            "inner_operator": name_of(trace, inner[nth]),
        }
        | dict(zip(counters, map(_number, values[codes[index]]), strict=True))
        for nth, index in enumerate(np.argsort(trace.ts[rows], kind="stable").tolist())
    ]
    return Found(found, None if matched else "the measured kernels do not match the launches")


def _counter_names(trace: RankTrace, rows: Array) -> list[str]:
    """Every range of a file has the same."""

    def keys(args: Any, some: Array) -> list[str]:
        first = parse_json((args[int(some[0])].as_py() or "{}").encode())
        return list(first) if isinstance(first, dict) else []

    chunks = (s.outline.read_args(s.in_file(rows), keys, trace.work) for s in trace.sources)
    names = dict.fromkeys(name for each in chunks for chunk in each for name in chunk)
    return [name for name in names if device_names.COUNTER.match(name)]


def _outermost(trace: RankTrace, operators: Array) -> Array:
    around = trace.once(enclosing_operators)
    on_top = (around == np.arange(len(trace))) & ((trace.parent < 0) | (around[trace.parent] < 0))
    return np.where(operators < 0, -1, trace.enclosing(on_top)[operators])


def _number(value: object) -> object:
    whole = type(value) is int and abs(value) < 2**64
    return value if whole or (type(value) is float and math.isfinite(value)) else None


def _gather(found: dict[int, list[Row]]) -> Iterator[Row]:
    rows = list(rank_by_rank(found))
    blank = dict.fromkeys(key for row in rows for key in row)
    return (blank | row for row in rows)


HARDWARE = section("hardware", "Hardware counters", _look, _gather)
