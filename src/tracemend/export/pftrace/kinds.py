"""What the writer says of each row."""

from enum import IntEnum


class Kind(IntEnum):
    """The types of a TrackEvent. Any higher value is a phase, written as a legacy event."""

    NONE = 0
    BEGIN = 1
    END = 2
    INSTANT = 3
    COUNTER = 4


class Part(IntEnum):
    """Bits: the part that a row has in nesting and in flows."""

    ON_THREAD = 1  # a slice, or an instant of its thread
    ON_PROCESS = 2  # an instant of its process
    GLOBAL = 4
    STARTS_FLOW = 8
    ENDS_FLOW = 16
    WAITS = 32  # a flow's end that binds to the next slice


class Fate(IntEnum):
    """Bits: what the sweep found."""

    HELD = 1  # must follow a later row, which starts at the same time on its thread
    JOINED = 2  # a flow event that has a part in an arrow
