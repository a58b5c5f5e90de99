"""A finding: something wrong with a file or a run, where it is and what to do."""

from msgspec import Struct

from tracemend.model.catalogue import CATALOGUE, Severity

MOST_PLACES = 100


class Place(Struct):
    """1-based line and column, in bytes of the unpacked text, and the 0-based offset."""

    line: int
    column: int
    offset: int


class Finding(Struct, omit_defaults=True):
    """Stands for `count` faults of one kind. `places` has the first MOST_PLACES of them."""

    code: str
    severity: Severity
    message: str
    remedy: str
    count: int
    path: str | None = None
    line: int | None = None
    column: int | None = None
    offset: int | None = None
    excerpt: str | None = None
    caret: int | None = None  # characters of the excerpt before the place
    places: list[Place] = []


def finding(code: str, message: str, count: int = 1, severity: Severity | None = None) -> Finding:
    kind = CATALOGUE[code]
    return Finding(code, severity or kind.severity, message, kind.remedy, count)
