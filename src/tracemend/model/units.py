"""Integer nanoseconds, and how quantities read in messages."""

import re
from collections.abc import Iterable

MICROSECOND = 1_000
MILLISECOND = 1_000_000
SECOND = 1_000_000_000
DAY = 86_400 * SECOND

ABSENT = -(2**63)
"""Stands for a missing value in an int64 column."""

_UNITS = (
    (DAY, "days"),
    (3600 * SECOND, "h"),
    (SECOND, "s"),
    (MILLISECOND, "ms"),
    (MICROSECOND, "us"),
)
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def duration(ns: int) -> str:
    for size, unit in _UNITS:
        if abs(ns) >= size * (2 if size > SECOND else 1):
            return f"{ns / size:,.2f}".rstrip("0").rstrip(".") + f" {unit}"
    return f"{ns / MICROSECOND:g} us"


def parse_duration(text: str) -> int | None:
    """Nanoseconds, from a number and a unit such as -1.5ms."""
    scales = {"ns": 1, "us": MICROSECOND, "ms": MILLISECOND, "s": SECOND, "h": 3600 * SECOND}
    found = re.fullmatch(r"([-+]?[0-9]{1,20})(?:\.([0-9]{1,20}))? ?([num]?s|h)", text.strip())
    if not found:
        return 0 if text.strip() == "0" else None
    fraction = found[2] or ""
    return int(int(found[1] + fraction) * scales[found[3]] // 10 ** len(fraction))


def size(count: int) -> str:
    for factor, unit in ((10**9, "GB"), (10**6, "MB"), (10**3, "kB")):
        if count >= factor:
            return f"{count / factor:.1f} {unit}"
    return plural(count, "byte")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def rank_list(ranks: Iterable[int]) -> str:
    """`rank 2`, or `ranks 0-3, 7`."""
    runs: list[list[int]] = []
    ordered = sorted(set(ranks))
    for rank in ordered:
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    listed = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
    return f"rank {listed}" if len(ordered) == 1 else f"ranks {listed}"


def some(items: list[str], most: int = 5) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def shortened(text: str, most: int = 60) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def printable(text: str) -> str:
    """The text with everything that a terminal would obey spelled out."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def encodable(text: str) -> str:
    """The text with U+FFFD for each lone surrogate, which UTF-8 cannot hold."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)
