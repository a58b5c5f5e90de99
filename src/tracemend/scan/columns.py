"""What the scanner yields: one row per entry of an event list, held as columns."""

import json
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracemend.model.units import encodable

type Array = NDArray[Any]

OUT_OF_RANGE = 2**62
"""Stands for a time too large to hold."""

_MOST_COMPARED = 6

TEXTS = ["args", "extra", "originals"]
"""Raw JSON per row. `extra` lists the members that have no column, and `originals` those that
their column cannot hold exactly; each member ends in a comma."""


@dataclass
class Columns:
    """In an execution trace, `ts` is the node's id and `link` its parent."""

    ph: Array
    flags: Array
    name: Array
    cat: Array
    track: Array
    ts: Array
    dur: Array
    link: Array
    offset: Array
    length: Array

    def __len__(self) -> int:
        return len(self.ph)

    def take(self, rows: Array) -> Columns:
        return Columns(*(getattr(self, name)[rows] for name in NAMES))


NAMES = [field.name for field in fields(Columns)]
TYPES = [np.uint8, np.uint8, np.int32, np.int32, np.int32, *[np.int64] * 4, np.int32]


def labels(scalars: Array) -> list[str | None]:
    """Decodes JSON scalars, each with a comma after it, as text. Numbers keep their spelling."""
    tokens = b"[%s]" % scalars[:-1].tobytes()
    return [
        encodable(value) if isinstance(value, str) else None if value is None else json.dumps(value)
        for value in json.loads(tokens, parse_int=str, parse_float=str)
    ]


_DECODER = json.JSONDecoder(parse_int=lambda digits: int(digits) if len(digits) < 99 else digits)


def parse_json(text: bytes) -> Any:
    """Decodes validated JSON, including what only JSON allows: lone surrogates, endless digits."""
    return _DECODER.decode(text.decode())


def marked(mask: Array, numbers: Array) -> Array:
    """`mask[numbers]`. Comparing is much quicker than looking up, where few numbers are marked."""
    if len(chosen := np.flatnonzero(mask)) > _MOST_COMPARED:
        return mask.take(numbers)
    found = np.zeros(len(numbers), bool)
    for each in chosen.tolist():
        found |= numbers == each
    return found


def first_places(numbers: Array) -> Array:
    """Where each first appears, of numbers that first appear in order."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))


def grown(values: object, length: int) -> Array:
    """A longer copy, whose added rows are not initialised."""
    old = np.asarray(values)
    new = np.empty((length, *old.shape[1:]), old.dtype)
    new[: len(old)] = old
    return new
