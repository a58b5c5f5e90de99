"""What goes under an event's `tracemend` arg: its members that have no field in a TrackEvent, and
the values that were recorded where others are drawn."""

import numpy as np

from tracemend.model import flags
from tracemend.model.summary import Status
from tracemend.model.units import ABSENT
from tracemend.scan.columns import Array

_DIGITS = 20


def notes(rows: dict[str, Array], texts: dict[str, tuple[Array, Array]]) -> tuple[Array, Array]:
    """For each row a list of JSON members, each ending in a comma: offsets, and bytes."""
    ends, text = texts["extra"]
    places, pieces = [], []

    def add(chosen: Array, members: Array) -> None:
        """Members of one width. Padding is white space."""
        places.append(np.repeat(chosen, members.itemsize))
        pieces.append(np.maximum(members.view(np.uint8), ord(" ")))

    times = {
        b'"dur_ns":': np.where((rows["trim"] > 0) | (rows["ts"] == ABSENT), rows["dur"], ABSENT),
        b'"recorded_ts_ns":': rows["recorded_ts"],
        b'"recorded_dur_ns":': rows["recorded_dur"],
    }
    for key, values in times.items():
        if len(chosen := np.flatnonzero(values != ABSENT)):
            add(chosen, np.char.add(np.char.add(key, values[chosen].astype(f"S{_DIGITS}")), b","))
    if len(chosen := np.flatnonzero(rows["status"] == int(Status.UNFINISHED))):
        add(chosen, np.full(len(chosen), b'"finished":false,'))
    if (odd := rows["flags"] & flags.ODD != 0).any():
        others, originals = texts["originals"]
        row_of = np.repeat(np.arange(len(odd)), np.diff(others))
        places.append(row_of[odd[row_of]])
        pieces.append(originals[others[0] : others[-1]][odd[row_of]])
    if not places:
        return ends, text
    row_of = np.concatenate(places)
    added = np.append(0, np.bincount(row_of, minlength=len(ends) - 1).cumsum())
    order = np.argsort(row_of, kind="stable")
    text = np.insert(text, ends[row_of[order] + 1], np.concatenate(pieces)[order])
    return (ends + added).astype(np.int32), text
