"""BytePS. A server logs each request's arrival and end; a worker logs each tensor's stages."""

import re
from typing import Any

from tracemend.formats.layout import Layout
from tracemend.model.summary import Segment
from tracemend.scan.events import Events

SERVER, PULL = "byteps-server", "pull-"

_FIRST_WORKER = 9  # node ids count up from here in twos
_REQUEST = re.compile(r"(push|pull)-\d+\Z")


def layout(metadata: dict[str, Any], events: Events) -> Layout | None:
    if events.names and events.names.passing(_REQUEST.match, events.names.starting("pu")).all():
        # A pull waits for every worker's push, so the pairs on one key cross.
        segments = [Segment(SERVER)]
        return Layout(SERVER, segments, queued_pairs=True, open_pairs=True)
    if events.cats == ["Comm"] and all(pid and pid.startswith("Comm.") for pid, _ in events.tracks):
        return Layout("byteps-worker", [Segment("byteps-worker")])
    return None


def pushing_rank(name: str) -> int | None:
    found = re.fullmatch(r"push-([0-9]{1,9})", name)
    return (int(found[1]) - _FIRST_WORKER) // 2 if found else None
