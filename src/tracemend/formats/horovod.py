"""Horovod's timeline: a process per tensor, with times counted from the timeline's start."""

from typing import Any

from tracemend.formats.layout import Layout, whole_number
from tracemend.model.summary import Segment
from tracemend.model.units import MICROSECOND
from tracemend.scan.events import Events

PRODUCER = "horovod"

_ANCHOR = "start_time_since_epoch_in_micros"


def layout(metadata: dict[str, Any], events: Events) -> Layout | None:
    anchors = [args[_ANCHOR] for _, _, args in events.metadata("process_name") if _ANCHOR in args]
    if not anchors and not events.names.starting("NEGOTIATE_").any():
        return None
    start = whole_number(anchors[0], high=2**52) if anchors else None
    return Layout(PRODUCER, [Segment(PRODUCER, base_ns=start and start * MICROSECOND)])


def ready_rank(name: str) -> int | None:
    """Within a negotiation, a mark named by a rank says that it has become ready."""
    return int(name) if name.isascii() and name.isdigit() and len(name) < 9 else None
