"""Memory as a Kineto trace has it: an event for each allocation and free."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tracemend.analysis.gaps import Need, lack, stretches
from tracemend.analysis.memory.series import (
    MODULE,
    MOST_FAILURES,
    OPERATOR,
    Blocks,
    Failure,
    Owners,
    Series,
)
from tracemend.analysis.memory.windows import correct_cpu_totals, may_miss_frees
from tracemend.analysis.tree.attribution import modules_of, slices_around
from tracemend.formats import kineto_memory, kineto_names
from tracemend.model.units import ABSENT
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array, parse_json
from tracemend.store.sweeps import number

NEEDS = {OPERATOR: Need.MEMORY | Need.OPERATORS, MODULE: Need.MEMORY | Need.OPERATORS | Need.LABELS}

_MOST_DEVICES = 64
_STALE_TOTALS = "the CPU's totals include earlier windows, whose blocks cannot be told apart"


def series_of(trace: RankTrace) -> list[Series]:
    """One for each device. Get it through `trace.once`."""
    if not len(rows := trace.once(_memory_rows)):
        return []
    facts = trace.integers(rows, kineto_memory.LEVEL_KEYS + kineto_memory.BLOCK_KEYS)
    kinds, numbers = facts[:2]
    device = number(kinds, numbers)
    order = np.argsort(trace.ts[rows], kind="stable")
    failed = trace.names.equal(kineto_names.OUT_OF_MEMORY)[trace.name[rows]]
    capacities = kineto_memory.capacities(
        parse_json(trace.sources[0].outline.file.metadata.encode())
    )
    found = []
    for code in np.argsort(-np.bincount(device), kind="stable")[:_MOST_DEVICES].tolist():
        own = order[device[order] == code]
        name = kineto_memory.device_name(int(kinds[own[0]]), int(numbers[own[0]]))
        events, failures = own[~failed[own]], own[failed[own]]
        series = _series(trace, name, rows[events], *(line[events] for line in facts[2:]))
        series.failure_count, failures = len(failures), failures[-MOST_FAILURES:]
        series.failures = _failures(trace, rows[failures], facts[2:, failures])
        series.capacity = capacities.get(name)
        found.append(series)
    return sorted(found, key=lambda each: (each.device == kineto_memory.CPU, each.device))


def _series(
    trace: RankTrace,
    device: str,
    rows: Array,
    allocated: Array,
    reserved: Array,
    address: Array,
    change: Array,
) -> Series:
    stated = allocated >= 0
    if not stated.any():
        return Series(device, trace.ts[rows], None)
    if not stated.all():
        kept = (each[stated] for each in (rows, allocated, reserved, address, change))
        return _series(trace, device, *kept)
    if device == kineto_memory.CPU:
        if not (corrected := correct_cpu_totals(trace, rows, allocated, address, change)):
            return Series(device, trace.ts[rows], None, no_totals_reason=_STALE_TOTALS)
        allocated, change = corrected
    numbers = stretches(trace, rows)
    stretch = np.cumsum(np.diff(numbers, prepend=numbers[0]) != 0, dtype=np.int32)
    series = Series(device, trace.ts[rows], allocated, step=trace.step[rows], stretch=stretch)
    if reserved.any() and (reserved >= 0).all():
        series.reserved = reserved
    if change[0] != ABSENT and not lack(trace, Need.MEMORY):
        series.start = max(int(allocated[0] - change[0]), 0)
    if (change != ABSENT).all() and (address != ABSENT).all():
        owners: dict[str, Owners] = {
            kind: partial(_of_events, name, trace, rows)
            for kind, name in ((OPERATOR, _operators), (MODULE, _modules))
            if not lack(trace, NEEDS[kind])
        }
        misses_frees = device == kineto_memory.CPU and may_miss_frees(trace)
        series.ledger = Blocks(address, change, allocated, stretch, owners, misses_frees)
    return series


def _failures(trace: RankTrace, rows: Array, facts: Array) -> list[Failure]:
    if not len(rows):
        return []
    operators, modules = (
        [
            None if code < 0 or lack(trace, Need.OPERATORS) else names[code]
            for code in codes.tolist()
        ]
        for names, codes in (_operators(trace, rows), _modules(trace, rows))
    )
    failures = []
    for row, line, *owners in zip(rows, facts.T.tolist(), operators, modules, strict=True):
        allocated, reserved, _, size = (value if value >= 0 else None for value in line)
        step = int(trace.step[row]) if trace.step[row] >= 0 else None
        ts = int(trace.ts[row])
        failures.append(Failure(ts, step, size, allocated, reserved or None, None, *owners))
    return failures


type _Named = tuple[Sequence[str | None], Array]


def _of_events(
    name: Callable[[RankTrace, Array], _Named], trace: RankTrace, rows: Array, events: Array
) -> _Named:
    return name(trace, rows[events])


def _modules(trace: RankTrace, rows: Array) -> _Named:
    modules = trace.once(modules_of)
    return modules.paths, modules.of_row[rows]


def _operators(trace: RankTrace, rows: Array) -> _Named:
    codes = trace.once(_operator_names)[trace.once(_memory_rows).searchsorted(rows)]
    names, codes = trace.names.only(codes)
    return list(names), codes


def _operator_names(trace: RankTrace) -> Array:
    """For each memory event, the name of the innermost operator around it that does more than
    allocate, or else of one that does only that."""
    is_operator = trace.in_cats(kineto_names.OPERATOR_CATS)
    is_operator &= ~kineto_names.steps_among(trace.names)[trace.name]
    allocates = trace.names.starting(*kineto_memory.ALLOCATORS)[trace.name]
    around = slices_around(trace, trace.once(_memory_rows))
    working = trace.enclosing(is_operator & ~allocates)[around]
    owner = np.where(working < 0, trace.enclosing(is_operator)[around], working)
    names: Array = np.where((around < 0) | (owner < 0), -1, trace.name[owner])
    return names


def _memory_rows(trace: RankTrace) -> Array:
    named = trace.names.equal(kineto_names.MEMORY, kineto_names.OUT_OF_MEMORY)
    if not named.any():
        return np.zeros(0, np.int64)
    return np.flatnonzero(named[trace.name] & (trace.ts != ABSENT))
