"""Loads a dump of plain data, from a pickle or from JSON. Nothing in it is imported or called.

A pickle may hold one object many times, or within itself. So readers convert only the fields that
they use, by a schema, and never walk or print the rest.
"""

import io
import pickle
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NoReturn

import msgspec

from tracemend.model.errors import UnreadableError
from tracemend.model.units import encodable, shortened
from tracemend.scan import limits
from tracemend.scan.source import Source
lazy from tracemend.formats import pickle_check

Size = Annotated[int, msgspec.Meta(ge=0, le=2**50)]

IMPORTS = "it is a pickle that imports code, so it was not loaded"

_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_MEMORY_PER_BYTE = 100  # of the file; real dumps take under 10
_AGAIN = "Copy or dump it again."
_LONGEST_TEXT = 300


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("imports are refused")


def is_pickle(head: bytes) -> bool:
    return bool(_PICKLE.match(head))


def is_object(head: bytes) -> bool:
    """As opposed to a script or a job's output, which may name a dump's keys too."""
    return head.removeprefix(BOM_UTF8).lstrip().startswith(b"{")


def needs_import(head: bytes) -> bool:
    return bool(pickle_check.check(head, limits.FREE_EXPANSION)[0] == pickle_check.IMPORT)


def load[Shape](path: Path, shape: type[Shape], what: str) -> Shape:
    data = _contents(path)
    with explained(path, what):
        if is_pickle(data):
            _check(path, data)
            return msgspec.convert(_Unpickler(io.BytesIO(data)).load(), shape, strict=False)
        return msgspec.json.decode(data.removeprefix(BOM_UTF8), type=shape, strict=False)


@contextmanager
def explained(path: Path, what: str) -> Iterator[None]:
    """For the many ways in which decoders fail on data of the wrong shape."""
    try:
        yield
    except (
        pickle.UnpicklingError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise UnreadableError(path, f"it is no sound {what}: {text(str(error))}", _AGAIN) from None


def text(value: str) -> str:
    return encodable(shortened(value, _LONGEST_TEXT))


def _contents(path: Path) -> bytes:
    blocks = []
    with Source(path) as source:
        buffer = memoryview(bytearray(1 << 20))
        while count := source.fill(buffer):
            blocks.append(bytes(buffer[:count]))
    if source.damage:
        raise UnreadableError(path, f"its {source.compression} stream is {source.damage}", _AGAIN)
    return b"".join(blocks)


def _check(path: Path, data: bytes) -> None:
    budget = 4 * limits.FREE_EXPANSION + _MEMORY_PER_BYTE * path.stat().st_size
    fault, offset = pickle_check.check(data, budget)
    if fault == pickle_check.IMPORT:
        raise UnreadableError(path, IMPORTS, "Give the file that torch wrote: it is plain data.")
    reasons = {
        pickle_check.CUT: "is cut off",
        pickle_check.GARBLED: "is garbled, or holds more than plain data",
        pickle_check.ODD_KEY: "has a key that is no text or small number",
        pickle_check.TOO_LARGE: f"would take over {_MEMORY_PER_BYTE} times its size in memory",
    }
    if fault != pickle_check.SOUND:
        raise UnreadableError(path, f"the pickle {reasons[fault]}, at byte {offset:,}", _AGAIN)
