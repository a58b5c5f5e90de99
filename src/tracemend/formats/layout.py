"""What a producer's module tells the store about a file."""

import re
from dataclasses import dataclass

from tracemend.model.summary import Segment, Track
from tracemend.scan.columns import Array

_WHOLE = re.compile(r"(-?[0-9]{1,20})(\.0+)?")


@dataclass
class Layout:
    format: str
    segments: list[Segment]
    segment_of: Array | None = None  # per row, where there are several segments
    tracks: list[Track] | None = None  # per track of the file, where it describes them itself
    queued_pairs: bool = False  # begins and ends match first in, first out, per name
    open_pairs: bool = False  # unmatched begins and ends are normal
    vetted: bool = False  # its times were judged when it was written


def whole_number(value: object, low: int = 0, high: int = 2**31 - 1) -> int | None:
    """A metadata value, if it is an integer in range, bare or quoted."""
    if isinstance(value, str) and (digits := _WHOLE.fullmatch(value)):
        value = int(digits[1])
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if type(value) is int and low <= value <= high else None
