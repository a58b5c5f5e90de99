"""Tells a stalled call from one in flight, by how long it was pending when its dump was written.

A dump has no timestamp of its own. Its file's modification time is an upper bound, since copying
can only make it later: it can prove that a call was young, but only suggest that it was old.
"""

from enum import IntEnum
from typing import NamedTuple

from tracemend.formats.flight_recorder import Call, Dump
from tracemend.model.units import SECOND

_MIN_STALL_NS = SECOND
_USUAL_WAIT_FACTOR = 2
# torch imports modules to symbolize the stacks, after it copies the entries and before it writes.
_MAX_SYMBOLIZATION_NS = 30 * SECOND
_CLOCK_TOLERANCE_NS = 2 * SECOND  # coarse file times, and the clock of a file server
_MAX_DUMP_DELAY_NS = 120 * SECOND  # from a timeout to its dump


class Progress(IntEnum):
    """The strongest evidence of a hang is the largest."""

    IN_FLIGHT = 0
    BRIEF = 1
    UNKNOWN = 2
    OVERDUE = 3
    TIMED_OUT = 4


class Timing(NamedTuple):
    progress: Progress
    pending_ns: int | None = None
    """By the file's modification time. None if that is unusable, or not needed."""


def classify_call(call: Call, dump: Dump, usual_wait_ns: int) -> Timing:
    started_ns = dump.latest_ns if call.is_bypassed else call.created_ns
    # A receive may be posted long before its data is sent.
    outlived_timeout = call.peer is None and 0 < call.timeout_ns <= dump.latest_ns - started_ns
    if call.timed_out or outlived_timeout:
        return Timing(Progress.TIMED_OUT)
    pending_ns = max(dump.modified_ns - started_ns, 0)
    # The timeout would have ended the job before a later time, so that is the time of a copy.
    is_copy = pending_ns > call.timeout_ns + _MAX_DUMP_DELAY_NS
    if is_copy or dump.modified_ns < dump.latest_ns - _CLOCK_TOLERANCE_NS:
        return Timing(Progress.UNKNOWN)
    if 0 < call.timeout_ns * 0.99 <= pending_ns:
        return Timing(Progress.TIMED_OUT, pending_ns)
    normal_ns = max(_MIN_STALL_NS, _USUAL_WAIT_FACTOR * usual_wait_ns)
    if pending_ns <= normal_ns:
        return Timing(Progress.IN_FLIGHT, pending_ns)
    is_brief = pending_ns <= normal_ns + _MAX_SYMBOLIZATION_NS * dump.has_stacks
    return Timing(Progress.BRIEF if is_brief else Progress.OVERDUE, pending_ns)
