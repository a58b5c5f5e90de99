"""Which tensor sizes of a flight-recorder entry must agree between the ranks of a collective."""

import math
import re
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from tracemend.formats import dumps

_EQUAL_INPUTS = re.compile(r"broadcast|reduce|all_?gather")
# With a list of outputs, each rank's input may have its own size. Only the total must agree.
_UNEVEN_ALL_GATHERS = {"all_gather", "all_gather_v"}
_MAX_DIMENSIONS = 16


class Signature(NamedTuple):
    """What all ranks of a collective must agree on. None is free to differ, or unknown.
    `members` describes the parts of a coalesced call."""

    operation: str
    dtype: str | None
    elements: int | None
    members: tuple[Signature, ...] = ()


class Exchange(NamedTuple):
    """One rank's part of an all-to-all: the element count of each input and output tensor."""

    dtype: str | None
    sent: tuple[int, ...]
    received: tuple[int, ...]


_intern_signature = lru_cache(4096)(Signature)


class SizeReader:
    """Caches by object identity, because a pickle can reference one long list from every entry.
    The lists must outlive this reader."""

    def __init__(self) -> None:
        self._counts: dict[int, tuple[int, ...]] = {}
        self._signatures: dict[tuple[str, str, int], Signature] = {}

    def read_signature(self, operation: str, dtypes: Any, inputs: Any, outputs: Any) -> Signature:
        sizes = outputs if operation in _UNEVEN_ALL_GATHERS else inputs
        if not (dtypes and sizes and _EQUAL_INPUTS.search(operation)):
            return _intern_signature(operation, None, None)
        dtype = _read_dtype(dtypes)
        if len(sizes) == 1:
            return _intern_signature(operation, dtype, _count_elements(sizes)[0])
        if (key := (operation, dtype, id(sizes))) not in self._signatures:
            counts = _count_elements(sizes)
            parts = counts if operation.endswith("_coalesced") else ()
            members = tuple(_intern_signature("tensor", dtype, count) for count in parts)
            self._signatures[key] = _intern_signature(operation, dtype, sum(counts), members)
        return self._signatures[key]

    def read_exchange(self, dtypes: Any, inputs: Any, outputs: Any) -> Exchange | None:
        if not (inputs and outputs):
            return None
        for sizes in (inputs, outputs):
            if id(sizes) not in self._counts:
                self._counts[id(sizes)] = _count_elements(sizes)
        dtype = _read_dtype(dtypes) if dtypes else None
        return Exchange(dtype, self._counts[id(inputs)], self._counts[id(outputs)])


def _read_dtype(dtypes: Any) -> str:
    return dumps.text(msgspec.convert(dtypes[0], str))


def _count_elements(sizes: Any) -> tuple[int, ...]:
    shapes = [shape[:_MAX_DIMENSIONS] for shape in sizes]
    return tuple(map(math.prod, msgspec.convert(shapes, list[list[dumps.Size]], strict=False)))
