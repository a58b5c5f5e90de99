"""`tracemend.damaged`: how a file that we write records what its input had lost.

docs/repair.md specifies it. An object has it among its top-level members, by rank. A bare array
and JSON lines have no such members, so they end with a metadata event that holds it.
"""

import json
from typing import Any

import msgspec

from tracemend.model.completeness import REASONS, Completeness, LossCause
from tracemend.scan.events import Events

KEY, MARKER_KEY = "tracemend", "damaged"
EVENT_NAME = f"{KEY}.{MARKER_KEY}"

_CAUSE_BY_REASON = {reason: cause for cause, reason in REASONS.items()}


def encode_marker(completeness_by_rank: dict[int, Completeness]) -> dict[int, Any]:
    """Return the value of `tracemend.damaged`. It is empty if all ranks are complete."""
    return {
        rank: {"reason": completeness.reason, **msgspec.to_builtins(completeness)}
        for rank, completeness in completeness_by_rank.items()
        if not completeness.is_complete
    }


def encode_marker_event(marker: dict[int, Any]) -> bytes:
    event = {"ph": "M", "name": EVENT_NAME, "args": marker, KEY: "added by repair"}
    return json.dumps(event).encode()


def decode_marker(metadata: dict[str, Any], events: Events | None) -> dict[str, Completeness]:
    """Return the completeness of each marked rank, from `metadata` and from marker `events`."""
    own_member = metadata.get(KEY)
    markers = [own_member.get(MARKER_KEY)] if isinstance(own_member, dict) else []
    markers += [args for _, _, args in events.metadata(EVENT_NAME)] if events else []
    return {
        rank: _decode_entry(entry)
        for marker in markers
        if isinstance(marker, dict)
        for rank, entry in marker.items()
    }


def _decode_entry(entry: object) -> Completeness:
    """An entry of the first release is the reason alone. An unknown one still means loss."""
    if isinstance(entry, str):
        return Completeness((_CAUSE_BY_REASON.get(entry, LossCause.DAMAGED_EVENT),))
    try:
        return msgspec.convert(entry, Completeness)
    except msgspec.ValidationError:
        return Completeness((LossCause.DAMAGED_EVENT,))
