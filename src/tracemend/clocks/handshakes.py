"""Clocks from the recorder's handshakes, which outrank all other evidence.

A handshake brackets a clock's offset from the server's at one moment. The true line passes through
every bracket, which bounds the error of the line that is fitted to them.
"""

import math
from collections import Counter, defaultdict
lazy from statistics import fmean

from msgspec.structs import replace

from tracemend.clocks.bounds import CLOSE_ENDS, MOST_DRIFT, ROUNDING
from tracemend.formats.recording import Handshake, recordings_in
from tracemend.model.clock import Clock
from tracemend.store.assembly import Assembly

Clocks = dict[int, Clock]
Islands = list[list[int]]
Span = tuple[int, int]


def with_handshakes(
    run: Assembly, clocks: Clocks, islands: Islands, reference: int
) -> tuple[Clocks, Islands] | None:
    """Joins the islands that have a rank with a handshake. Their other ranks keep their places
    beside that rank. None if handshakes add nothing."""
    spans = _spans(run)
    measured = _measured(run, spans)
    if len(measured) < 2:
        return None
    lines, apart = dict(measured), []
    for island in islands:
        known = [rank for rank in island if rank in measured]
        if not known:
            apart.append(island)
            continue
        mates = {run.hosts[rank]: rank for rank in known if run.hosts[rank]}
        for rank in set(island) - set(known):
            guide = mates.get(run.hosts[rank], known[0])
            lines[rank] = measured[guide]
            if not _same_line(clocks[rank], clocks[guide]):
                to_guide = _between(clocks[rank], clocks[guide], spans[rank][0])
                lines[rank] = replace(_then(to_guide, measured[guide]), method="collectives")

    root = lines[reference if reference in lines else min(lines)]
    joined = dict(clocks)
    for rank, line in lines.items():
        clock = Clock(rank, None, uncertainty_ns=0, method="same-host")
        if line is not root:
            clock = replace(_between(line, root, spans[rank][0]), method=line.method)
            clock.anchor_ns *= bool(clock.drift_ppm)
        joined[rank] = replace(clock, rank=rank, host=run.hosts[rank])
    return joined, [sorted(lines), *apart]


def _spans(run: Assembly) -> dict[int, Span]:
    """The same for the ranks of a host, which then get the very same line."""
    times: dict[object, list[int]] = defaultdict(list)
    for member in run.members:
        times[run.hosts[member.rank] or member.rank] += member.span or ()
    held = {rank: times[host or rank] or [0] for rank, host in run.hosts.items()}
    return {rank: (min(each), max(each)) for rank, each in held.items()}


def _measured(run: Assembly, spans: dict[int, Span]) -> Clocks:
    """Onto the clock of the server that most ranks know. Ranks of one clock share an object."""
    found: dict[int, set[Handshake]] = defaultdict(set)
    for metadata in {id(each.file): each.file.metadata for each in run.members}.values():
        for recording in recordings_in(metadata):
            found[recording.rank].update(recording.handshakes)
    servers = Counter(name for own in found.values() for name in sorted({h.server for h in own}))
    server = max(servers, key=servers.__getitem__, default=None)
    hosts: dict[object, dict[int, list[Handshake]]] = defaultdict(dict)
    for rank in sorted({member.rank for member in run.members} & set(found)):
        if own := [each for each in found[rank] if each.server == server]:
            hosts[run.hosts[rank] or rank][rank] = own

    lines: Clocks = {}
    for ranks in hosts.values():
        span = spans[min(ranks)]
        shared, excess = _fit([each for own in ranks.values() for each in own], span)
        alone = {rank: _fit(own, span) for rank, own in ranks.items()} if excess else {}
        # Containers on several machines may have one name. A clock that wanders misfits alone too.
        if alone and excess > CLOSE_ENDS + 4 * max(misfit for _, misfit in alone.values()):
            lines |= {rank: line for rank, (line, _) in alone.items()}
        else:
            lines |= dict.fromkeys(ranks, shared)
    return lines


def _fit(handshakes: list[Handshake], span: Span) -> tuple[Clock, float]:
    """With the most by which the line misses a bracket. It has no drift if none is needed."""
    handshakes = sorted(handshakes, key=lambda each: (each.time_ns, each.offset_ns, each.error_ns))
    low = max(each.offset_ns - each.error_ns for each in handshakes)
    high = min(each.offset_ns + each.error_ns for each in handshakes)
    line = Clock(-1, None, (low + high) // 2, method="handshake", anchor_ns=span[0])
    if low > high:
        base = handshakes[0].offset_ns
        weights = [(each.error_ns + ROUNDING) ** -2 for each in handshakes]
        times = [each.time_ns - span[0] for each in handshakes]
        offsets = [each.offset_ns - base for each in handshakes]
        time, offset = fmean(times, weights), fmean(offsets, weights)
        spread = fmean([(each - time) ** 2 for each in times], weights)
        joint = fmean([(t - time) * o for t, o in zip(times, offsets, strict=True)], weights)
        rate = min(max(joint / spread, -MOST_DRIFT), MOST_DRIFT) if spread else 0.0
        line.offset_ns, line.drift_ppm = base + round(offset - rate * time), rate * 1e6

    misses = [abs(line.aligned(h.time_ns) - h.time_ns - h.offset_ns) for h in handshakes]
    excess = max(0, *(miss - h.error_ns for miss, h in zip(misses, handshakes, strict=True)))
    bounds = [(h.time_ns, miss + h.error_ns) for miss, h in zip(misses, handshakes, strict=True)]
    line.uncertainty_ns = math.ceil(_worst_error(bounds, span, line.rate) + excess + ROUNDING)
    return line, excess


def _worst_error(bounds: list[tuple[int, int]], span: Span, rate: float) -> float:
    """`bounds` has the most that the line is off at some moments, in order."""
    if not any(bound for _, bound in bounds):
        return 0  # the server's own clock
    third = len(bounds) // 3 + 1
    early, late = (
        min(some, key=lambda each: each[1]) for some in (bounds[:third], bounds[-third:])
    )
    slope = MOST_DRIFT + abs(rate)
    if late[0] > early[0]:
        slope = min(slope, (early[1] + late[1]) / (late[0] - early[0]))
    # The error is linear, so it is worst at an end.
    return max(min(bound + slope * abs(end - time) for time, bound in bounds) for end in span)


def _same_line(first: Clock, second: Clock) -> bool:
    return replace(first, rank=0) == replace(second, rank=0) and first.host is not None


def _between(own: Clock, other: Clock, anchor: int) -> Clock:
    """From one clock to another, given the lines from each to a third."""
    back = replace(
        other,
        offset_ns=-other.offset_ns,
        drift_ppm=-other.drift_ppm / (1 + other.rate),
        anchor_ns=other.anchor_ns + other.offset_ns,
    )
    return _then(replace(own, offset_ns=own.aligned(anchor) - anchor, anchor_ns=anchor), back)


def _then(first: Clock, second: Clock) -> Clock:
    doubts = first.uncertainty_ns, second.uncertainty_ns
    return replace(
        first,
        offset_ns=second.aligned(first.anchor_ns + first.offset_ns) - first.anchor_ns,
        drift_ppm=first.drift_ppm + second.drift_ppm * (1 + first.rate),
        uncertainty_ns=None if None in doubts else sum(filter(None, doubts)),
    )
