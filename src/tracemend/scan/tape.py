"""What the scanner reports: a tape that says where each member of an item lies, or a failure.

A tape entry is (field, key start, value start, value end). An ITEM entry follows its members.
"""

from enum import IntEnum, auto

import numpy as np

from tracemend.scan.columns import Array


class Field(IntEnum):
    PH = 0
    NAME = auto()
    CAT = auto()
    PID = auto()
    TID = auto()
    TS = auto()
    DUR = auto()
    ARGS = auto()
    ID = auto()
    ID2 = auto()
    BIND_ID = auto()
    BP = auto()
    LINK = auto()
    FINISHED = auto()
    NOTE = auto()
    NOTED_TS = auto()
    NOTED_DUR = auto()
    NOTED_NO_ARGS = auto()
    OTHER = auto()
    ITEM = auto()


EVENT_KEYS = {field.name.lower(): field for field in Field if field <= Field.BP}
ARGS_KEYS = {"correlation": Field.LINK, "finished": Field.FINISHED, "tracemend": Field.NOTE}
NOTE_KEYS = {
    "ts": Field.NOTED_TS,
    "dur": Field.NOTED_DUR,
    "finished": Field.FINISHED,
    "args": Field.NOTED_NO_ARGS,
}
"""A note is what our writer puts in `args.tracemend`: the values that it had to replace."""
NODE_KEYS = {"id": Field.ID, "name": Field.NAME, "ctrl_deps": Field.LINK, "parent": Field.LINK}


def key_table() -> Array:
    """Rows of field, length and text, for an event, a node, args, a note and any other object."""
    table = np.zeros((5, 16, 16), np.uint8)
    for level, keys in enumerate((EVENT_KEYS, NODE_KEYS, ARGS_KEYS, NOTE_KEYS)):
        for index, (key, field) in enumerate(keys.items()):
            table[level, index, : 2 + len(key)] = field, len(key), *key.encode()
    return table


class Wanted(IntEnum):
    """What the scanner expected where it failed."""

    KEY = 1
    COLON = auto()
    VALUE = auto()
    COMMA = auto()
    LESS_DEPTH = auto()
    FEWER_KEYS = auto()
    WHOLE_ITEM = auto()  # valid JSON, but parts of several items
    NO_BACKSLASH = auto()  # valid JSON, but from a writer that escapes nothing
