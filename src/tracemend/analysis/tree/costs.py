"""What each module of a rank costs, without its submodules."""

from typing import NamedTuple

import numpy as np

from tracemend.analysis.device import computing
from tracemend.analysis.gaps import Need, lack
from tracemend.analysis.ranks.calls import rank_calls
from tracemend.analysis.tree.attribution import modules_of
from tracemend.analysis.tree.calls import Hierarchy
from tracemend.clocks.calls import stored_columns, whole_sizes
from tracemend.formats import kineto_names
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array
from tracemend.store.ranks import Member

_NEEDS = {
    "CPU time": Need.OPERATORS,
    "GPU time": Need.OPERATORS | Need.LAUNCHES | Need.DEVICE,
    "communication": Need.OPERATORS | Need.LAUNCHES | Need.DEVICE,
    "memory": Need.OPERATORS | Need.MEMORY,
}


class Costs(NamedTuple):
    """`own` has an array per known figure: an entry per module, and a last for the work outside
    them all. NaN is unknown. `withheld` has the reason for each cost that the trace cannot support.
    """

    own: dict[str, Array]
    withheld: dict[str, str]


def own_costs(trace: RankTrace) -> Costs:
    modules, own = trace.once(modules_of), {}
    slots = len(modules.paths) + 1
    withheld = {cost: reason for cost in _NEEDS if (reason := unsupported(trace, cost))}

    def add(key: str, module: Array, values: Array) -> None:
        own[key] = np.bincount(module % slots, values, slots)

    def add_time(key: str, rows: Array, module: Array, dur: Array) -> None:
        add(key, module, dur)
        add(f"backward_{key}", module, dur * modules.backward[rows])

    if "CPU time" not in withheld:
        again = modules.backward[modules.calls.row]
        add("calls", modules.calls.module, ~again)
        add("recomputed_calls", modules.calls.module, again)
        add_time("cpu_ns", modules.pieces.row, modules.pieces.module, modules.pieces.dur)
    if "GPU time" not in withheld and len(rows := computing(trace)):
        add_time("gpu_ns", rows, modules.of_row[rows], trace.dur[rows])
    if "communication" not in withheld and len(rows := trace.once(rank_calls).rows):
        add("comm_ns", modules.of_row[rows], trace.dur[rows])
        add("comm_bytes", modules.of_row[rows], call_sizes(trace))
    if "memory" not in withheld:
        rows, size = _allocations(trace)
        if len(rows):
            add("allocated_bytes", modules.of_row[rows], size.clip(0))
            pieces = modules.pieces
            in_forward = np.append(~modules.backward[pieces.row] & (pieces.module >= 0), False)
            in_forward = in_forward[pieces.at(trace, rows)]
            add("retained_bytes", modules.of_row[rows], size * in_forward)
    return Costs(own, withheld)


def unsupported(trace: RankTrace, cost: str) -> str | None:
    """Why the trace cannot give this cost by module. None if it can."""
    return lack(trace, _NEEDS[cost] | Need.ANNOTATIONS | Need.MODULES)


def with_submodules(hierarchy: Hierarchy, own: dict[str, Array]) -> dict[str, Array]:
    """The last entry becomes the total of all. Calls are not added up."""
    keys = [key for key in own if not key.endswith("calls")]
    totals = np.array([own[key] for key in keys]).reshape(len(keys), len(hierarchy.paths) + 1).T
    parents, depths = np.array(hierarchy.parents, int), np.array(hierarchy.depths, int)
    order = np.argsort(-depths, kind="stable")
    for level in np.split(order, np.flatnonzero(np.diff(depths[order])) + 1):
        np.add.at(totals, parents[level], totals[level])
    alone = {f"own_{key}": own[key] for key in ("cpu_ns", "gpu_ns") if key in own}
    return own | alone | dict(zip(keys, totals.T, strict=True))


def call_sizes(trace: RankTrace) -> Array:
    """The bytes of each of `rank_calls`, as the table `collectives` has them. NaN is unknown."""
    calls = trace.once(rank_calls)
    sizes = np.full(len(calls.rows), np.nan)
    for index, member in enumerate(trace.members):
        if stored := member.segment.calls:
            kind, own = stored_columns(member)["kind"], calls.member == index
            shared = any(each.one_share for each in stored.kinds)  # spares matching the calls
            ranks = _group_sizes(trace, member) if shared else np.zeros_like(kind)
            size = whole_sizes(stored.kinds, kind, ranks)
            size[np.array([each.operation == "barrier" for each in stored.kinds])[kind]] = 0
            sizes[own] = np.where(size < 0, np.nan, size)[calls.own[own]]
    return sizes


def _group_sizes(trace: RankTrace, member: Member) -> Array:
    found = trace.run.alignment.collectives
    assert found
    index = next(at for at, each in enumerate(found.calls.members) if each is member)
    return found.group_sizes(found.calls.span(index))


def _allocations(trace: RankTrace) -> tuple[Array, Array]:
    """Rows and signed sizes: those on accelerators, or the CPU's if there are none."""
    rows = np.flatnonzero(trace.names.equal(kineto_names.MEMORY)[trace.name])
    size, device = trace.integers(rows, ["Bytes", "Device Type"])
    chosen = (size > -(2**62)) & ((device > 0) | (device <= 0).all())
    return rows[chosen], size[chosen]
