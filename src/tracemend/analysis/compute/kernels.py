"""Kernels and copies by name."""

from collections.abc import Iterator

from tracemend.analysis.answer import Row
from tracemend.analysis.compute.section import Found, device_section
from tracemend.analysis.compute.tally import Tally, keyed, merged, percent, pick, tally
from tracemend.analysis.device import Kind, describe_copies, device_work
from tracemend.analysis.gaps import Need
from tracemend.formats import device_names
from tracemend.model.units import SECOND
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array

_COLUMNS = "kernel total_ns share_pct count tensor_cores occupancy_pct mean_ns min_ns max_ns kind"


def _stated(trace: RankTrace) -> tuple[Array, Array]:
    """The occupancy and the size of each piece of device work, from one reading of the args."""
    keys = [device_names.OCCUPANCY_KEY, *device_names.SIZE_KEYS]
    found = trace.integers(trace.once(device_work).rows, keys)
    return found[0], found[1:].max(axis=0)


def _look(trace: RankTrace) -> Found[Tally]:
    rows, kind, _ = trace.once(device_work)
    dur, occupancy = trace.dur[rows], trace.once(_stated)[0]
    rated = dur * ((occupancy > 0) & (occupancy <= 100))  # 0 is a failed estimate
    found = tally(
        keyed(trace.names, trace.name[rows], kind, lambda at: (Kind(kind[at]).name.lower(),)),
        total_ns=dur,
        min_ns=dur,
        max_ns=dur,
        rated_ns=rated,
        occupied=rated * occupancy,
    )
    return Found(found)


def _gather(tallies: dict[int, Tally]) -> Iterator[Row]:
    for (name, kind), each in merged(tallies, "total_ns"):
        each |= {"kernel": name, "kind": kind, "mean_ns": each["total_ns"] // each["count"]}
        each["occupancy_pct"] = percent(each["occupied"], 100 * each["rated_ns"])
        each["tensor_cores"] = True if device_names.TENSOR_CORES.search(name or "") else None
        yield pick(each, _COLUMNS)


def _look_at_copies(trace: RankTrace) -> Found[Tally]:
    work = trace.once(device_work)
    moves = (work.kind == Kind.COPY) | (work.kind == Kind.FILL)
    rows = work.rows[moves]
    size, dur = trace.once(_stated)[1][moves], trace.dur[rows]
    codes, directions = describe_copies(trace, rows)
    sized = (size >= 0) & (size < 2**44)
    found = tally(
        keyed(trace.names, trace.name[rows], codes, lambda index: (directions[codes[index]],)),
        total_ns=dur,
        bytes=size * sized,
        sized=sized,
        sized_ns=dur * sized,
    )
    return Found(found)


def _gather_copies(tallies: dict[int, Tally]) -> Iterator[Row]:
    for (name, direction), each in merged(tallies, "total_ns"):
        rate = each["bytes"] * SECOND // each["sized_ns"] if each["sized_ns"] else None
        size = each["bytes"] if each["sized"] == each["count"] else None
        each |= {"bytes": size, "bytes_per_s": rate}
        each["copy"] = f"{name} {direction}" if direction else name
        yield pick(each, "copy total_ns count bytes bytes_per_s")


KERNELS = device_section("kernels", "Kernels", Need.DEVICE, _look, _gather)
COPIES = device_section("copies", "Copies and fills", Need.DEVICE, _look_at_copies, _gather_copies)
