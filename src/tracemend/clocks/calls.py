"""The calls of all ranks, as one set of columns."""

from dataclasses import dataclass

import numpy as np

from tracemend.clocks.peers import resolve_peers
from tracemend.model.calls import COLUMNS, UNWAITING, Kind
from tracemend.model.units import ABSENT
from tracemend.scan.columns import Array, first_places
from tracemend.store.ranks import Member
from tracemend.store.sweeps import number


@dataclass
class RunCalls:
    """Times are nanoseconds since `origin` on each rank's own clock, as floats."""

    members: list[Member]
    bounds: list[int]  # where each member's calls begin, and where the last one's end
    kinds: list[Kind]
    ranks: list[int]
    origin: int

    owner: Array  # indexes `ranks`
    kind: Array
    start: Array
    end: Array
    timed: Array
    has_start: Array  # a call without a usable duration ends where it starts
    finished: Array  # otherwise its end is only where recording stopped
    waits: Array  # whether it ends only after all its partners have begun
    seq: Array
    step: Array
    matchable: Array  # whether it has times that can be compared with those of its partners
    main: Array  # its own index, unless it is an auxiliary event of another call
    epoch: Array  # added to its times, gives the recording order on a clock that was set back

    def __len__(self) -> int:
        return len(self.kind)

    def span(self, member: int) -> slice:
        return slice(self.bounds[member], self.bounds[member + 1])


def whole_sizes(kinds: list[Kind], kind: Array, ranks: Array) -> Array:
    """The bytes of each call, or -1. `ranks` has the size of its group, or 0. An auxiliary event
    has 0 bytes, since its main call has the size of the whole."""
    alike = number(kind.astype(np.int64), ranks.astype(np.int64))
    firsts = first_places(alike)
    pairs = zip(kind[firsts].tolist(), ranks[firsts].tolist(), strict=True)
    sizes = (0 if kinds[k].auxiliary else kinds[k].whole_size(n or None) for k, n in pairs)
    known = [-1 if size is None or size >= 2**63 else size for size in sizes]
    return np.array(known, np.int64).take(alike)


def stored_columns(member: Member) -> dict[str, Array]:
    table = member.segment.calls.table if member.segment.calls else b""
    return dict(zip(COLUMNS, np.frombuffer(table, np.int64).reshape(len(COLUMNS), -1), strict=True))


def gather_calls(members: list[Member]) -> RunCalls:
    members = [member for member in members if member.segment.calls]
    ranks = sorted({member.rank for member in members})
    place = {rank: index for index, rank in enumerate(ranks)}
    origin = next((member.span[0] for member in members if member.span), 0)
    numbers: dict[Kind, int] = {}
    parts: list[tuple[Array, ...]] = []
    for member, member_kinds in zip(members, resolve_peers(members), strict=True):
        stored = stored_columns(member)
        kinds = [numbers.setdefault(kind, len(numbers)) for kind in member_kinds]
        timed, first = stored["end"] != ABSENT, member.segment.start_ns or 0
        shift = float(first + (member.segment.base_ns or 0) - origin)
        has_start = stored["arrival"] != ABSENT
        start = np.where(has_start, stored["arrival"] - first, 0) + shift
        end = np.where(timed, stored["end"] - first + shift, start)
        owner = np.full(len(timed), place[member.rank])
        kind = np.array(kinds)[stored["kind"]]
        finished = timed & (stored["finished"] > 0)
        step = stored["step"] + member.step_offset * (stored["step"] >= 0)
        copied = stored["seq"], step, stored["main"]
        parts.append((owner, kind, start, end, timed, has_start, finished, *copied))
    owner, kind, start, end, timed, has_start, finished, seq, step, main = map(
        np.concatenate, zip(*parts, strict=True)
    )
    waits = np.array([each.operation not in UNWAITING for each in numbers])[kind] & finished
    bounds = np.cumsum([0, *(len(part[0]) for part in parts)]).tolist()
    return RunCalls(
        members,
        bounds,
        list(numbers),
        ranks,
        origin,
        owner,
        kind,
        start,
        end,
        timed,
        has_start,
        finished,
        waits,
        seq,
        step,
        np.array([each.matchable for each in numbers])[kind] & timed,
        main + np.repeat(bounds[:-1], np.diff(bounds)),
        np.zeros(len(kind)),
    )
