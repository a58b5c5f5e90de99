"""Finds the steps of a clock that the recorder's handshakes show."""

import math
from collections import defaultdict
from itertools import pairwise
lazy from statistics import median

from msgspec.structs import replace

from tracemend.clocks.bounds import CLOSE_ENDS, MOST_DRIFT
from tracemend.formats.recording import Handshake, recordings_in
from tracemend.model.clock import Clock, ClockStep
from tracemend.store.assembly import Assembly

_MAX_DRIFT_CHANGE = 1e-4  # what the drift of a clock that NTP slews may deviate from its median


def add_handshake_steps(run: Assembly, clocks: dict[int, Clock], reference: int) -> None:
    """Add to `clocks` the steps between handshakes, and widen the uncertainty by the largest
    change of offset that drift does not explain."""
    if all(clock.method != "handshake" for clock in clocks.values()):
        return
    handshakes: dict[int, set[Handshake]] = defaultdict(set)
    for metadata in {id(member.file): member.file.metadata for member in run.members}.values():
        for recording in recordings_in(metadata):
            handshakes[recording.rank].update(recording.handshakes)
    windows: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for member in run.members:
        windows[member.rank] += [member.span] if member.span else []
    found: dict[str | int, tuple[list[ClockStep], float]] = {}
    for rank in clocks.keys() & handshakes.keys():
        if (host := run.hosts[rank] or rank) not in found:
            found[host] = _find_steps(handshakes[rank], windows[rank])
    _, reference_change = found.get(run.hosts[reference] or reference, ([], 0))
    for rank, clock in clocks.items():
        steps, change = found.get(run.hosts[rank] or rank, ([], 0))
        if clock.uncertainty_ns and clock.method not in ("same-host", "reference"):
            uncertainty_ns = clock.uncertainty_ns + math.ceil(change + reference_change)
            clock = replace(clock, uncertainty_ns=uncertainty_ns)
        clocks[rank] = replace(clock, clock_steps=clock.clock_steps or steps)


def _find_steps(
    handshakes: set[Handshake], windows: list[tuple[int, int]]
) -> tuple[list[ClockStep], float]:
    """Return the steps, and the largest unexplained change between two successive `handshakes`."""
    ordered = sorted(handshakes, key=lambda each: (each.server, each.time_ns + each.offset_ns))
    intervals = [(a, b) for a, b in pairwise(ordered) if a.server == b.server]
    changes = [b.offset_ns - a.offset_ns for a, b in intervals]
    lengths = [
        max(b.time_ns - a.time_ns + change, 1)
        for (a, b), change in zip(intervals, changes, strict=True)
    ]
    rate, tolerance = 0.0, MOST_DRIFT
    if len(intervals) > 1:
        rates = sorted(change / length for change, length in zip(changes, lengths, strict=True))
        rate = min(rates[(len(rates) - 1) // 2], rates[len(rates) // 2], key=abs)
        rate, tolerance = min(max(rate, -MOST_DRIFT), MOST_DRIFT), _MAX_DRIFT_CHANGE
    rate_error = median(
        [(a.error_ns + b.error_ns) / n for (a, b), n in zip(intervals, lengths, strict=True)] or [0]
    )
    steps, largest_change = [], 0.0
    for (before, after), change, length in zip(intervals, changes, lengths, strict=True):
        unexplained = change - rate * length
        excess = abs(unexplained) - before.error_ns - after.error_ns - rate_error * length
        earliest, latest = sorted((before.time_ns, after.time_ns))
        is_within_window = any(
            min(latest, end) - max(earliest, start) > (end - start) / 100 for start, end in windows
        )
        if excess > CLOSE_ENDS + tolerance * length:
            steps.append(ClockStep(-round(unexplained), earliest, latest, is_within_window))
            largest_change = max(largest_change, abs(unexplained))
        elif excess > 0 and is_within_window:
            largest_change = max(largest_change, abs(unexplained))
    return steps, largest_change
