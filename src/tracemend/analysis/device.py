"""A rank's work on its devices, and the call that launched each piece."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tracemend.clocks.calls import stored_columns
from tracemend.formats import device_names, kineto_names
from tracemend.model.units import ABSENT, encodable
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array
from tracemend.scan.labels import Labels
from tracemend.store.sweeps import number

_NO_WORK = 255


class Kind(IntEnum):
    COMPUTE = 0
    COMMUNICATION = 1
    COPY = 2
    FILL = 3


class DeviceWork(NamedTuple):
    """An entry per kernel, copy and fill, in the order of `rows`. `launch` is a row, or -1."""

    rows: Array
    kind: Array
    launch: Array


def device_work(trace: RankTrace) -> DeviceWork:
    """Get it through `trace.once`."""
    rows = trace.slices(device_names.WORK_CATS)
    if not len(rows):
        return DeviceWork(rows, np.zeros(0, np.uint8), rows)
    cat, (names, name) = trace.cat[rows], trace.names.only(trace.name[rows])
    kind = _kinds(names).take(name)
    kind[trace.passing_cats(device_names.COPY_CATS)[cat]] = Kind.COPY
    kind[trace.passing_cats(device_names.FILL_CATS)[cat]] = Kind.FILL
    kind[np.isin(rows, find_communication_rows(trace), kind="table")] = Kind.COMMUNICATION
    works = kind != _NO_WORK
    return DeviceWork(rows[works], kind[works], _launches(trace, rows[works]))


def find_communication_rows(trace: RankTrace) -> Array:
    """Return the selected rows that are in the table `collectives`, gloo's labels among them."""
    sources = {id(source.outline.file): source for source in trace.sources}
    rows = np.concatenate(
        [sources[id(m.file)].in_trace(stored_columns(m)["row"]) for m in trace.members]
    )
    selected_rows: Array = rows[rows >= 0]
    return selected_rows


def describe_copies(trace: RankTrace, rows: Array) -> tuple[Array, list[str]]:
    """For the sorted `rows` of copies and fills, return an index into a list of the directions
    that their args add to their names. The args are read only where a name lacks the direction."""
    codes, directions = np.zeros(len(rows), np.int32), [""]
    is_undirected = trace.names.equal(device_names.CUSPY_COPY)[trace.name[rows]]
    is_undirected |= trace.passing_cats({device_names.MTIA_CAT})[trace.cat[rows]]
    if is_undirected.any():
        stated_codes, stated = trace.values(rows[is_undirected], device_names.COPY_KEYS)
        codes[is_undirected] = stated_codes + 1
        directions += [encodable(device_names.describe_copy(values)) for values in stated]
    return codes, directions


def computing(trace: RankTrace) -> Array:
    """The rows of device work other than communication."""
    work = trace.once(device_work)
    rows: Array = work.rows[work.kind != Kind.COMMUNICATION]
    return rows


def runtime_calls(trace: RankTrace) -> Array:
    """The rows of the calls into a device's runtime or driver. Get them through `trace.once`."""
    return trace.slices(device_names.CALL_CATS)


def operator_rows(trace: RankTrace) -> Array:
    """Without the steps, which old traces file as operators. Get them through `trace.once`."""
    chosen = trace.is_slice & trace.in_cats(kineto_names.OPERATOR_CATS)
    chosen[trace.marks] = False
    return np.flatnonzero(chosen)


def enclosing_operators(trace: RankTrace) -> Array:
    """For each row, itself or the innermost operator around it, or -1. Through `trace.once`."""
    wanted = np.zeros(len(trace), bool)
    wanted[trace.once(operator_rows)] = True
    return trace.enclosing(wanted)


def launching_operators(trace: RankTrace) -> Array:
    """For each entry of `device_work`, the row of the innermost operator around its launch, or -1.
    Get it through `trace.once`."""
    launch = trace.once(device_work).launch
    if not len(launch):
        return launch
    return np.where(launch < 0, -1, trace.once(enclosing_operators)[launch])


def _kinds(names: Labels) -> Array:
    kinds = np.full(len(names), Kind.COMPUTE, np.uint8)
    kinds[names.equal(*device_names.NO_WORK)] = _NO_WORK
    kinds[names.starting(device_names.FILL_PREFIX)] = Kind.FILL
    kinds[device_names.copies_among(names)] = Kind.COPY
    return kinds


def _launches(trace: RankTrace, rows: Array) -> Array:
    calls = trace.once(runtime_calls)
    calls = calls[trace.link[calls] != ABSENT]
    both = np.concatenate((calls, rows))
    ids = number(trace.link[both], trace.source_of(both))
    launch = np.full(len(both), -1)
    of_calls, of_work = np.split(ids, [len(calls)])
    launch[of_calls[::-1]] = calls[::-1]
    found: Array = launch[of_work]
    return found
