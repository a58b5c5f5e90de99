"""Operators by their inputs, and the FLOP/s of matrix products, convolutions and attention."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tracemend.analysis.answer import Row
from tracemend.analysis.compute.activity import name_of, passes, uses_gpu
from tracemend.analysis.compute.forest import Forest
from tracemend.analysis.compute.operators import gpu_time_lack, operator_figures, operator_times
from tracemend.analysis.compute.section import Found, section
from tracemend.analysis.compute.tally import Key, Tally, keyed, merged, pairs, pick, tally
from tracemend.analysis.device import device_work, launching_operators, operator_rows, runtime_calls
from tracemend.analysis.gaps import Need, lack
from tracemend.formats import collectives, flops, operator_names
from tracemend.model.units import SECOND, encodable
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array
from tracemend.store.sweeps import nearest

_PROBED_ABOVE = 50_000  # operators; a look at a few can then spare reading the args of all


class _Signature(NamedTuple):
    shapes: str
    dtype: str | None
    inputs: flops.Inputs


def _signatures(trace: RankTrace) -> tuple[Array, list[_Signature | None]]:
    """Each operator's index in a list, which has None where no shapes were recorded."""
    rows = trace.once(operator_rows)
    if len(rows) > _PROBED_ABOVE:
        firsts = rows.searchsorted([each.span.start for each in trace.sources])
        leading = firsts[:, None] + np.arange(1000)
        some = np.unique(leading.clip(0, len(rows) - 1))
        if not any(map(any, trace.values(rows[some], operator_names.SHAPE_KEYS[:2])[1])):
            return np.zeros(len(rows), np.int32), [None]
    return trace.values(rows, operator_names.SHAPE_KEYS, _signature)


def _signature(found: tuple[Any, ...]) -> _Signature | None:
    new, old, types, values = found
    shapes = new or old
    if not isinstance(shapes, list):
        return None
    names = (each for each in types if isinstance(each, str)) if isinstance(types, list) else ()
    dtype = next((each for each in names if each not in operator_names.NOT_TENSORS), None)
    text = encodable(" ".join(str(each) for each in shapes if each))
    dtype = dtype and encodable(dtype.removeprefix("c10::"))
    return _Signature(text, dtype, flops.Inputs(shapes, values, types))


def _look(trace: RankTrace) -> Found[Tally]:
    if reason := lack(trace, Need.OPERATORS):
        return Found(withheld=reason)
    rows, (codes, signatures) = trace.once(operator_rows), trace.once(_signatures)
    if not any(signatures):
        return Found()

    def key(at: int) -> Key:
        return (signatures[codes[at]] or (None, None))[:2]

    found = tally(keyed(trace.names, trace.name[rows], codes, key), **trace.once(operator_times))
    return Found(found, gpu_time_lack(trace))


def _gather(tallies: dict[int, Tally]) -> Iterator[Row]:
    for (name, shapes, dtype), figures in operator_figures(tallies):
        yield {"operator": name} | figures | {"shapes": shapes, "dtype": dtype}


def _counted_once(trace: RankTrace, rows: Array) -> Array:
    """For each row, whether it counts. An operator holds the work of those within it, but one that
    calls itself is a wrapper: a DTensor's has the shapes of the whole, not of this rank's shard."""
    above, names = Forest(trace, rows).above, trace.name[rows]
    counts = np.ones(len(rows), bool)
    repeats = (above >= 0) & (names[above] == names)
    counts[above[repeats]] = False
    counts[counts] = Forest(trace, rows[counts]).above < 0
    return counts


def _select_matrix_operators(trace: RankTrace) -> Array:
    """Return the indices in `operator_rows` of the operators that get a row in `flops`.

    One without a formula is listed unless a counted operator holds it, or it only wraps other
    matrix operators, as `aten::linear` does.
    """
    operators = trace.once(operator_rows)
    indices = np.flatnonzero(flops.find_matrix_operators(trace.names)[trace.name[operators]])
    if not len(rows := operators[indices]):
        return indices
    has_formula = trace.names.equal(*flops.FORMULAS).take(trace.name[rows])
    is_listed = np.zeros(len(rows), bool)
    is_listed[has_formula] = _counted_once(trace, rows[has_formula])
    if not has_formula.all():
        above = Forest(trace, rows).above
        is_wrapper = np.zeros(len(rows), bool)
        is_wrapper[above[above >= 0]] = True
        is_wrapper &= ~np.isin(rows, trace.once(launching_operators), kind="table")
        is_inside_counted = nearest(above, has_formula.view(np.uint8)) >= 0
        is_listed |= ~is_wrapper & ~is_inside_counted
    selected: Array = indices[is_listed]
    return selected


def _look_at_flops(trace: RankTrace) -> Found[Tally]:
    if reason := lack(trace, Need.OPERATORS) or gpu_time_lack(trace):
        return Found(withheld=reason)
    operators = trace.once(operator_rows)
    if not len(chosen := _select_matrix_operators(trace)):
        return Found()
    codes, signatures = trace.once(_signatures)
    if not any(signatures):
        return Found()
    rows, codes, work = operators[chosen], codes[chosen], trace.once(device_work)
    forest, calls = Forest(trace, rows), trace.once(runtime_calls)
    gpu_ns = forest.own(work.launch, trace.dur[work.rows])
    # An operator whose kernels are missing has no time: the CPU's says nothing about them.
    called = forest.own(calls, np.ones_like(calls)) > 0
    unseen = not len(work.rows) and not len(calls) and trace.once(uses_gpu)
    called |= unseen
    side = np.where(gpu_ns > 0, 0, called + 1)

    def key(at: int) -> Key:
        name, known = name_of(trace, rows[at]) or "", signatures[codes[at]]
        count = flops.count_flops(name, known.inputs if known else None)
        return *(known or (None, None))[:2], *count, ("GPU", "CPU", None)[side[at]]

    time = np.where(side == 1, trace.dur[rows], gpu_ns)
    alike = pairs(trace.name[rows] * 3 + side, codes)
    found = tally(keyed(trace.names, trace.name[rows], alike, key), time_ns=time)
    reasons = sorted({reason for *_, reason, _ in found.keys.details if reason})
    if passes(trace, calls, collectives.GRAPH_LAUNCH.search).any():
        reasons.append("replayed by a graph")
    if unseen:
        return Found(found, "a GPU is listed, but its work is not in the trace")
    return Found(
        found, f"some operators are not counted: {'; '.join(reasons)}" if reasons else None
    )


def _gather_flops(tallies: dict[int, Tally]) -> Iterator[Row]:
    for (name, shapes, dtype, per_call, reason, side), each in merged(tallies, "time_ns", None):
        total = None if per_call is None else per_call * each["count"]
        time = each["time_ns"] if side else None
        rate = total * SECOND // time if time and total is not None else None
        each |= {"operator": name, "shapes": shapes, "dtype": dtype, "timed_on": side}
        each |= {"flops": total, "flop_per_s": rate, "not_counted": reason}
        names = "operator flop_per_s time_ns count shapes dtype timed_on flops not_counted"
        yield pick(each | {"time_ns": time}, names)


SHAPES = section("shapes", "Operators by input shapes", _look, _gather)
FLOPS = section("flops", "Achieved FLOP/s", _look_at_flops, _gather_flops)
